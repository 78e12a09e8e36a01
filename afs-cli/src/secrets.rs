//! Connection strings that were given in the place of something else, and that a complaint would quote.

use std::ffi::OsString;

const STAND_IN: &str = "<a connection string, which goes after --db>";

/// The message, with each argument that may hold a password taken out.
pub(crate) fn without_secrets(mut message: String, args: &[OsString]) -> String {
    for arg in args {
        let arg = arg.to_string_lossy();
        let value = match arg.split_once('=') {
            Some((flag, value)) if flag.starts_with("--") => value,
            _ => &*arg,
        };
        if (value.contains("://") && value.contains('@')) || value.contains("password=") {
            message = message.replace(value, STAND_IN);
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misplaced_connection_string_is_not_repeated() {
        for (arg, value) in [
            ("postgres://a:hunter2@h/d?sslmode=require", "postgres://a:hunter2@h/d?sslmode=require"),
            ("--fork=host=h password=hunter2", "host=h password=hunter2"),
        ] {
            let args = ["slow.sql", arg].map(OsString::from);
            assert_eq!(without_secrets(format!("slow.sql {value}"), &args), format!("slow.sql {STAND_IN}"));
        }
    }
}

//! libpq's service and password files.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use afs_core::{Error, Result};

use super::conninfo::{Keywords, keyword};

/// The lines of a file, as an editor on any system saves it.
fn read_lines(path: &Path) -> io::Result<Vec<String>> {
    let text = fs::read_to_string(path)?;
    Ok(text.trim_start_matches('\u{feff}').split_inclusive('\n').flat_map(lines_of).collect())
}

fn lines_of(line: &str) -> impl Iterator<Item = String> {
    line.trim_end_matches(['\r', '\n']).split('\r').map(str::to_owned)
}

/// The keywords of a service, from the first of these files that defines it.
pub(super) fn service(name: &str, files: &[PathBuf]) -> Result<Keywords> {
    for path in files {
        let lines = match read_lines(path) {
            Ok(lines) => lines,
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => {
                let message = format!("could not read the service file {}: {error}", path.display());
                return Err(Error::input(message).with_hint("it has to be a readable UTF-8 text file"));
            }
        };
        let header = format!("[{name}]");
        let mut lines = (1..).zip(lines.iter().map(|line| line.trim()));
        if !lines.any(|(_, line)| line.starts_with(&header)) {
            continue;
        }
        let mut keywords = Keywords::new();
        for (number, line) in lines.take_while(|(_, line)| !line.starts_with('[')) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let pair =
                line.split_once('=').and_then(|(key, value)| Some((keyword(key.trim())?, value.trim())));
            let (key, value) = pair.ok_or_else(|| {
                Error::input(format!("line {number} of {} is not a connection option", path.display()))
                    .with_hint("write one keyword=value on each line, such as host=db.example.com")
            })?;
            keywords.entry(key).or_insert_with(|| value.to_owned());
        }
        return Ok(keywords);
    }
    let looked: Vec<_> = files.iter().map(|path| path.display().to_string()).collect();
    Err(Error::input(format!("no service is named {name:?}"))
        .with_hint(format!("add a section [{name}] to {}, or set PGSERVICEFILE", looked.join(" or "))))
}

/// The password for a host, port, database and user. The error says why the file was passed over.
pub(super) fn password(path: &Path, wanted: [&str; 4]) -> Result<Option<String>, String> {
    let Ok(metadata) = fs::metadata(path) else { return Ok(None) };
    #[cfg(unix)]
    if std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o077 != 0 {
        return Err(format!("{} was passed over because others can read it: chmod 600 it", path.display()));
    }
    let lines = read_lines(path).map_err(|error| format!("{} could not be read: {error}", path.display()))?;
    Ok(lines.iter().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut fields = fields(line).into_iter();
        let matches =
            wanted.iter().all(|wanted| fields.next().is_some_and(|(text, any)| any || text == *wanted));
        fields.next().filter(|_| matches).map(|(password, _)| password)
    }))
}

/// A line's fields, each with whether it is the wildcard.
fn fields(line: &str) -> Vec<(String, bool)> {
    let mut fields = Vec::new();
    let mut chars = line.chars();
    while !chars.as_str().is_empty() {
        let any = chars.as_str().starts_with("*:");
        let mut text = String::new();
        while let Some(next) = chars.next().filter(|next| *next != ':') {
            text.push(if next == '\\' { chars.next().unwrap_or('\\') } else { next });
        }
        fields.push((text, any));
    }
    fields
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tempfile::NamedTempFile;

    use super::*;

    fn file(text: &str) -> NamedTempFile {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }

    #[test]
    fn the_first_matching_password_wins() {
        let file = file(
            "\u{feff}h:1:d:u:first\r\n# h:2:d:u:no\r\n\\:\\:1:*:*:u:a\\:b\\\\\r\n\\*:*:*:*:star\n*:*:*:u:any",
        );
        let find = |wanted| password(file.path(), wanted).unwrap();
        assert_eq!(find(["h", "1", "d", "u"]).unwrap(), "first");
        assert_eq!(find(["::1", "9", "d", "u"]).unwrap(), r"a:b\");
        assert_eq!(find(["h", "2", "d", "u"]).unwrap(), "any");
        assert_eq!(find(["h", "2", "d", "other"]), None);
    }

    #[cfg(unix)]
    #[test]
    fn a_password_file_that_others_can_read_is_passed_over() {
        let file = file("*:*:*:*:secret");
        fs::set_permissions(file.path(), std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
        assert!(password(file.path(), ["h", "1", "d", "u"]).unwrap_err().contains("chmod 600"));
    }

    #[test]
    fn a_service_is_one_section() {
        let file = file(
            "\u{feff}[a]\r\nhost=x\r\n\r\n[b]\r\n# why\r\nhost = y\r\npassword=p=q\r\n[c]\r\nhunter2\r\n",
        );
        let files = ["/nonexistent".into(), file.path().to_owned()];
        assert_eq!(service("a", &files).unwrap(), Keywords::from([("host", "x".into())]));
        assert_eq!(service("b", &files).unwrap()["password"], "p=q");
        let error = service("c", &files).unwrap_err().to_string();
        assert!(error.contains("line 9") && !error.contains("hunter2"), "{error}");
        assert!(service("d", &files).unwrap_err().to_string().contains("[d]"));
    }
}

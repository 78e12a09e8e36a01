//! The one error type, which keeps the server's SQLSTATE and the user's next step.

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for callers that branch on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The caller's options, file or SQL are at fault.
    Input,
    /// A proposal or an action is outside what AFS allows.
    Refused,
    /// The server could not be reached, turned the login down or went away.
    Connection,
    /// The server rejected a statement.
    Database,
    /// A statement ran past its time limit.
    Timeout,
    /// A fork could not be made or removed.
    Fork,
    /// The executor or provider lacks a capability.
    Unsupported,
    /// A local file or program failed.
    Io,
    /// An extension that the caller supplied failed.
    Extension,
}

/// A failure with its cause and, where one is known, the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}", hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default())]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    sqlstate: Option<Box<str>>,
    constraint: Option<Box<str>>,
}

impl Error {
    /// An error of the given kind. The message must hold no password or key.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, sqlstate: None, constraint: None }
    }

    /// The caller's input is at fault.
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// Something that AFS does not allow.
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// A capability that this executor or provider lacks.
    pub fn unsupported(capability: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("not supported here: {capability}"))
    }

    /// A local failure while doing `action`, such as "write .afs/runs".
    pub fn io(action: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Io, format!("could not {action}: {cause}"))
    }

    /// Adds the next step.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Adds the server's SQLSTATE.
    #[must_use]
    pub fn with_sqlstate(mut self, sqlstate: &str) -> Self {
        self.sqlstate = Some(sqlstate.into());
        self
    }

    /// Adds the name of the constraint that was violated.
    #[must_use]
    pub fn with_constraint(mut self, constraint: &str) -> Self {
        self.constraint = Some(constraint.into());
        self
    }

    /// Changes the kind, for a caller that knows better whose fault it is.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(mut self, doing: impl std::fmt::Display) -> Self {
        self.message = format!("{doing}: {}", self.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause, without the hint.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The next step.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// The server's five-character code.
    pub fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }

    /// The constraint that was violated.
    pub fn constraint(&self) -> Option<&str> {
        self.constraint.as_deref()
    }
}

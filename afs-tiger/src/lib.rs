//! Tiger Cloud forks for AFS.

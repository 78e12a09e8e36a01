//! What AFS tries for a slow statement.

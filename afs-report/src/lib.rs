//! AFS results as text for people.

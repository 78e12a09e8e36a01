//! Compares the answers of two statements and searches for rows on which they differ.

//! AFS makes SQL faster and shows the evidence.

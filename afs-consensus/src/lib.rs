//! Scores measured proposals, picks the winner and says why.

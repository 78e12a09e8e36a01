//! Schema recommendations from a workload: patterns, costs and trade-offs.

//! What a step of a plan does, whatever its engine calls it.

/// The operator of a [`PlanNode`](crate::PlanNode). Only those that AFS reasons about have a variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operator {
    /// Reads a whole table.
    SeqScan,
    /// Reads a table through an index.
    IndexScan,
    /// Reads an index without its table.
    IndexOnlyScan,
    /// Reads the pages of a table that indexes marked.
    BitmapHeapScan,
    /// An extension's step, such as TimescaleDB's append over chunks or its scan of a compressed one.
    CustomScan,
    /// Reads a list of constants.
    ValuesScan,
    /// Any other scan.
    OtherScan,
    /// Reads its inner input for each outer row.
    NestedLoop,
    /// Joins through a hash table.
    HashJoin,
    /// Joins sorted inputs.
    MergeJoin,
    /// Runs a correlated subquery once, over the distinct outer keys.
    DependentJoin,
    /// Any other join.
    OtherJoin,
    /// Groups rows in a hash table.
    HashAggregate,
    /// Aggregates in any other way.
    Aggregate,
    /// Groups sorted rows, with no aggregate.
    Group,
    /// Drops repeats from sorted rows.
    Unique,
    /// Computes window functions.
    Window,
    /// Sorts its whole input.
    Sort,
    /// Sorts input that is in the order of the first keys.
    IncrementalSort,
    /// Keeps the first rows of an order in a heap.
    TopN,
    /// Stops after some rows.
    Limit,
    /// Builds a hash join's table.
    Hash,
    /// Stores its input, to be read again.
    Materialize,
    /// Stores its input for each value of its parameters.
    Memoize,
    /// Stores a common table expression.
    Cte,
    /// Returns the rows of several inputs, merged or in turn.
    Append,
    /// Collects rows from workers.
    Gather,
    /// Collects rows from workers, keeping their order.
    GatherMerge,
    /// Tests each row, as a step of its own.
    Filter,
    /// Computes expressions.
    Projection,
    /// Inserts, updates or deletes rows.
    ModifyTable,
    /// Anything else.
    Other,
}

impl Operator {
    /// From an engine's name for a step, and its strategy. The names in capitals are DuckDB's.
    pub(crate) fn named(name: &str, variant: Option<&str>) -> Self {
        match name {
            "Seq Scan" | "SEQ_SCAN" | "TABLE_SCAN" => Self::SeqScan,
            "Index Scan" | "INDEX_SCAN" => Self::IndexScan,
            "Index Only Scan" => Self::IndexOnlyScan,
            "Bitmap Heap Scan" => Self::BitmapHeapScan,
            "Custom Scan" => Self::CustomScan,
            "Values Scan" | "COLUMN_DATA_SCAN" => Self::ValuesScan,
            "Nested Loop" | "NESTED_LOOP_JOIN" => Self::NestedLoop,
            "Hash Join" | "HASH_JOIN" => Self::HashJoin,
            "Merge Join" | "PIECEWISE_MERGE_JOIN" => Self::MergeJoin,
            "DELIM_JOIN" | "LEFT_DELIM_JOIN" | "RIGHT_DELIM_JOIN" => Self::DependentJoin,
            "Aggregate" if variant == Some("Hashed") => Self::HashAggregate,
            "HASH_GROUP_BY" => Self::HashAggregate,
            "Aggregate" | "PERFECT_HASH_GROUP_BY" | "UNGROUPED_AGGREGATE" => Self::Aggregate,
            "Group" => Self::Group,
            "Unique" => Self::Unique,
            "WindowAgg" | "WINDOW" => Self::Window,
            "Sort" | "ORDER_BY" => Self::Sort,
            "Incremental Sort" => Self::IncrementalSort,
            "TOP_N" => Self::TopN,
            "Limit" | "LIMIT" | "STREAMING_LIMIT" => Self::Limit,
            "Hash" => Self::Hash,
            "Materialize" => Self::Materialize,
            "Memoize" => Self::Memoize,
            "CTE" => Self::Cte,
            "Append" | "Merge Append" | "UNION" => Self::Append,
            "Gather" => Self::Gather,
            "Gather Merge" => Self::GatherMerge,
            "FILTER" => Self::Filter,
            "Result" | "PROJECTION" => Self::Projection,
            "ModifyTable" | "INSERT" | "UPDATE" | "DELETE" | "MERGE" | "MERGE_INTO" => Self::ModifyTable,
            _ if name.ends_with("Scan") || name.ends_with("_SCAN") => Self::OtherScan,
            _ if name.ends_with("Join") || name.ends_with("_JOIN") => Self::OtherJoin,
            _ => Self::Other,
        }
    }

    /// Whether it reads rows from a table or another source.
    pub fn is_scan(self) -> bool {
        use Operator::*;
        matches!(
            self,
            SeqScan | IndexScan | IndexOnlyScan | BitmapHeapScan | CustomScan | ValuesScan | OtherScan
        )
    }

    /// Whether it joins two inputs.
    pub fn is_join(self) -> bool {
        use Operator::*;
        matches!(self, NestedLoop | HashJoin | MergeJoin | DependentJoin | OtherJoin)
    }

    /// Whether it aggregates, by any strategy.
    pub fn is_aggregate(self) -> bool {
        matches!(self, Self::Aggregate | Self::HashAggregate)
    }

    /// Whether it works on groups of rows.
    pub fn groups(self) -> bool {
        self.is_aggregate() || matches!(self, Self::Group | Self::Unique | Self::Window)
    }
}

#[cfg(test)]
mod tests {
    use super::Operator;

    #[test]
    fn engines_spell_one_operator_differently() {
        assert_eq!(Operator::named("Hash Join", Some("Inner")), Operator::named("HASH_JOIN", Some("INNER")));
        assert_eq!(Operator::named("Aggregate", Some("Hashed")), Operator::named("HASH_GROUP_BY", None));
        assert_eq!(Operator::named("Aggregate", Some("Sorted")), Operator::Aggregate);
    }

    #[test]
    fn an_unknown_name_keeps_its_family() {
        assert!(Operator::named("Tid Range Scan", None).is_scan());
        assert!(Operator::named("ASOF_JOIN", None).is_join());
        assert_eq!(Operator::named("LockRows", None), Operator::Other);
    }
}

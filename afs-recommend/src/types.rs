//! What a column's declared type says about its values.

/// The families of types that the detectors tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    /// Oracle's `JSON` and PostgreSQL's `jsonb`.
    BinaryJson,
    /// PostgreSQL's `json`, which is stored as typed.
    TextJson,
    /// Text that can outgrow its row.
    LargeText,
    /// Bytes or XML that can outgrow their row.
    LargeOpaque,
    /// Text of a bounded length.
    Text,
    /// A date or a timestamp.
    Moment,
    /// Any other value of about this many bytes.
    Fixed(u8),
    Other,
}

impl Family {
    pub(crate) fn of(data_type: &str, oracle: bool) -> Self {
        if data_type.ends_with(']') {
            return Self::Other;
        }
        match base_name(data_type).as_str() {
            "json" if !oracle => Self::TextJson,
            "json" | "jsonb" => Self::BinaryJson,
            "clob" | "nclob" | "text" => Self::LargeText,
            "varchar" | "character varying" if !oracle && !data_type.contains('(') => Self::LargeText,
            "blob" | "bytea" | "xml" => Self::LargeOpaque,
            "varchar" | "varchar2" | "nvarchar2" | "character varying" | "char" | "character" => Self::Text,
            name if name == "date" || name.starts_with("timestamp") => Self::Moment,
            "boolean" | "bool" => Self::Fixed(1),
            "smallint" | "int2" => Self::Fixed(2),
            "integer" | "int" | "int4" | "real" | "binary_float" => Self::Fixed(4),
            "number" | "numeric" | "decimal" => Self::Fixed(6),
            "bigint" | "int8" | "double precision" | "float" | "binary_double" => Self::Fixed(8),
            "uuid" => Self::Fixed(16),
            _ => Self::Other,
        }
    }

    pub(crate) fn is_json(self) -> bool {
        matches!(self, Self::BinaryJson | Self::TextJson)
    }

    pub(crate) fn is_large(self) -> bool {
        self.is_json() || matches!(self, Self::LargeText | Self::LargeOpaque)
    }

    pub(crate) fn width(self) -> Option<f64> {
        match self {
            Self::Fixed(bytes) => Some(bytes.into()),
            Self::Moment => Some(8.0),
            _ => None,
        }
    }
}

/// The type's name in lower case, without its length.
pub(crate) fn base_name(data_type: &str) -> String {
    data_type.split('(').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Whether these types can only be PostgreSQL's.
pub(crate) fn are_postgresql<'a>(data_types: impl Iterator<Item = &'a str>) -> bool {
    let mut seen = false;
    for data_type in data_types {
        match base_name(data_type).as_str() {
            "number" | "varchar2" | "nvarchar2" | "clob" | "nclob" | "blob" | "raw" => return false,
            "jsonb" | "text" | "bytea" | "bigint" | "uuid" | "timestamptz" | "int4" | "int8" => seen = true,
            _ => {}
        }
    }
    seen
}

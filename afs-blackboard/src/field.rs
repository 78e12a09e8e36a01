//! Typed sections that lose nothing.
//!
//! Files come from many tools and years. A section gives typed access to the fields that fit the schema, and
//! remembers the rest (unknown fields, values of another type, fields left out) so that it is written back as it
//! was read.

use serde_json::{Map, Value};

/// A type that a field can have. Its default stands for "not known".
pub(crate) trait Field: Default + PartialEq + Sized {
    /// Gives the value back if it is of another type.
    fn read(value: Value) -> Result<Self, Value>;

    /// What a value of another type stands for. A pass through a data frame turns 2 into `2.0` or `"2"`.
    fn interpret(_: &Value) -> Self {
        Self::default()
    }
}

macro_rules! scalar_field {
    ($type:ty, $view:ident) => {
        impl Field for Option<$type> {
            fn read(value: Value) -> Result<Self, Value> {
                if value.is_null() { Ok(None) } else { value.$view().map(Some).ok_or(value) }
            }

            fn interpret(value: &Value) -> Self {
                let text = crate::json::plain(value).trim().to_lowercase();
                serde_json::from_str(text.strip_suffix(".0").unwrap_or(&text)).ok()
            }
        }
    };
}
scalar_field!(f64, as_f64);
scalar_field!(i64, as_i64);
scalar_field!(bool, as_bool);

impl Field for Option<String> {
    fn read(value: Value) -> Result<Self, Value> {
        match value {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            other => Err(other),
        }
    }
}

impl Field for Vec<String> {
    fn read(value: Value) -> Result<Self, Value> {
        <Self as serde::Deserialize>::deserialize(&value).map_err(|_| value)
    }
}

impl Field for Map<String, Value> {
    fn read(value: Value) -> Result<Self, Value> {
        match value {
            Value::Object(fields) => Ok(fields),
            other => Err(other),
        }
    }
}

impl Field for Value {
    fn read(value: Value) -> Result<Self, Value> {
        Ok(value)
    }
}

/// The ways in which a section, as read, departed from the schema.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Departures {
    pub(crate) absent: Vec<&'static str>,
    /// Unknown fields, and known ones whose value is of another type.
    pub(crate) verbatim: Map<String, Value>,
}

impl Departures {
    pub(crate) fn take<T: Field>(&mut self, name: &'static str) -> T {
        match self.verbatim.shift_remove(name).map(T::read) {
            Some(Ok(value)) => value,
            Some(Err(value)) => T::interpret(self.verbatim.entry(name).or_insert(value)),
            None => {
                self.absent.push(name);
                T::default()
            }
        }
    }

    /// Writes a field as it was read, unless it has been given a value since.
    pub(crate) fn write<T: Field + serde::Serialize, M: serde::ser::SerializeMap>(
        &self,
        map: &mut M,
        name: &'static str,
        value: &T,
    ) -> Result<(), M::Error> {
        match self.verbatim.get(name) {
            Some(as_read) if *value == T::interpret(as_read) => map.serialize_entry(name, as_read),
            None if self.absent.contains(&name) && *value == T::default() => Ok(()),
            _ => map.serialize_entry(name, value),
        }
    }
}

/// Declares a section: a struct with public fields that round-trips through JSON.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, schemars::JsonSchema)]
        #[schemars(default)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
            #[schemars(skip)]
            departures: $crate::field::Departures,
        }

        impl $name {
            /// The fields that the schema lacks, and those whose value is not of the schema's type.
            pub fn unrecognized(&self) -> &serde_json::Map<String, serde_json::Value> {
                &self.departures.verbatim
            }
        }

        impl $crate::field::Field for $name {
            fn read(value: serde_json::Value) -> Result<Self, serde_json::Value> {
                let verbatim = $crate::field::Field::read(value)?;
                let mut departures = $crate::field::Departures { absent: Vec::new(), verbatim };
                Ok(Self { $($field: departures.take(stringify!($field)),)* departures })
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                $(self.departures.write(&mut map, stringify!($field), &self.$field)?;)*
                for (name, value) in &self.departures.verbatim {
                    if ![$(stringify!($field)),*].contains(&name.as_str()) {
                        map.serialize_entry(name, value)?;
                    }
                }
                map.end()
            }
        }
    };
}
pub(crate) use section;

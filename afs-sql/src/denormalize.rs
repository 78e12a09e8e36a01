//! Copies a dimension's columns into the table that refers to it, and keeps them true, on PostgreSQL.

use afs_core::{Error, Result, TableName, quote_ident};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

use crate::trigger::{RunAs, columns_changed, derived_name, dollar_quote, trigger_function};

/// Columns of `dimension` to copy into `fact`.
///
/// Each copy equals what a left join would give: NULL where no row matches. The dimension's join columns
/// must be unique, or the setup fails. The statements belong in one transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denormalization {
    fact: TableName,
    dimension: TableName,
    on: Vec<(String, String)>,
    copies: Vec<CopiedColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct CopiedColumn {
    source: String,
    target: String,
    data_type: String,
    collation: Option<String>,
}

impl Denormalization {
    /// `on` pairs each join column of `fact` with the dimension's. All names are unquoted.
    pub fn new(fact: TableName, dimension: TableName, on: Vec<(String, String)>) -> Self {
        Self { fact, dimension, on, copies: Vec::new() }
    }

    /// Copies the dimension's `source` into a new column `target`. The type and collation are SQL, and are
    /// refused if they are anything more.
    pub fn copy(
        mut self,
        source: &str,
        target: &str,
        data_type: &str,
        collation: Option<&str>,
    ) -> Result<Self> {
        // A collation's name has the syntax of a user's type name.
        if let Some(bad) = [Some(data_type), collation].into_iter().flatten().find(|text| !is_type(text)) {
            return Err(Error::input(format!("{bad:?}, on column {source:?}, is not a type or a collation")));
        }
        self.copies.push(CopiedColumn {
            source: quote_ident(source),
            target: quote_ident(target),
            data_type: data_type.to_owned(),
            collation: collation.map(str::to_owned),
        });
        Ok(self)
    }

    /// Adds the columns, fills them and starts the triggers.
    pub fn setup(&self) -> Vec<String> {
        let added = self.each_copy(|copy| format!("ADD COLUMN {} {}", copy.target, copy.definition()));
        let mut statements = vec![
            format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", self.dimension),
            format!("ALTER TABLE {} {added}", self.fact),
        ];
        statements.extend(self.fill());
        statements.extend(self.pull());
        statements.extend(self.push());
        statements
    }

    /// Removes all that [`setup`](Self::setup) made.
    pub fn undo(&self) -> Vec<String> {
        let (fact, dimension) = (&self.fact, &self.dimension);
        vec![
            format!("DROP TRIGGER {} ON {dimension}", self.trigger("clear")),
            format!("DROP TRIGGER {} ON {dimension}", self.trigger("push")),
            format!("DROP TRIGGER {} ON {fact}", self.trigger("pull")),
            format!("DROP FUNCTION {}()", self.function("push")),
            format!("DROP FUNCTION {}()", self.function("pull")),
            format!("ALTER TABLE {fact} {}", self.each_copy(|copy| format!("DROP COLUMN {}", copy.target))),
        ]
    }

    /// Fills by rewriting the table. An `UPDATE` would double its size and fire its own triggers, which
    /// would stamp or audit every row.
    fn fill(&self) -> Vec<String> {
        let fact = &self.fact;
        let keys: Vec<_> = self.on.iter().map(|(column, _)| quote_ident(column)).collect();
        let types: Vec<_> = keys.iter().map(|key| format!("{fact}.{key}%TYPE")).collect();
        let matches = self.on.iter().zip(1..).map(|((_, key), n)| format!("d.{} = ${n}", quote_ident(key)));
        let matches = matches.collect::<Vec<_>>().join(" AND ");
        let (mut statements, mut fills, mut drops) = (Vec::new(), Vec::new(), Vec::new());
        for (copy, n) in self.copies.iter().zip(1..) {
            let lookup = self.function(&format!("fill{n}"));
            let body = format!("SELECT (SELECT d.{} FROM {} d WHERE {matches})", copy.source, self.dimension);
            statements.push(format!(
                "CREATE FUNCTION {lookup}({}) RETURNS {} LANGUAGE sql STABLE AS {}",
                types.join(", "),
                copy.data_type,
                dollar_quote(&body)
            ));
            fills.push(format!(
                "ALTER {} TYPE {} USING {lookup}({})",
                copy.target,
                copy.definition(),
                keys.join(", ")
            ));
            drops.push(format!("DROP FUNCTION {lookup}"));
        }
        statements.push(format!("ALTER TABLE {fact} {}", fills.join(", ")));
        statements.extend(drops);
        statements
    }

    /// A row of the fact looks its copies up. The share lock makes a concurrent change of that dimension
    /// row wait, so that its own trigger sees this row.
    fn pull(&self) -> Vec<String> {
        let watched = self.on.iter().map(|(column, _)| quote_ident(column));
        let watched: Vec<_> = watched.chain(self.copies.iter().map(|copy| copy.target.clone())).collect();
        let block = format!(
            "BEGIN\n  IF TG_OP = 'INSERT' OR {} THEN\n    SELECT {} INTO {}\n    FROM {} d WHERE {} FOR SHARE;\n  END IF;\n  RETURN NEW;\nEND",
            columns_changed(&watched),
            self.each_copy(|copy| format!("d.{}", copy.source)),
            self.each_copy(|copy| format!("NEW.{}", copy.target)),
            self.dimension,
            self.matches("NEW", "d"),
        );
        let function = self.function("pull");
        let mut statements = trigger_function(&function, RunAs::Owner, &block);
        statements.push(format!(
            "CREATE TRIGGER {} BEFORE INSERT OR UPDATE ON {} FOR EACH ROW EXECUTE FUNCTION {function}()",
            self.trigger("pull"),
            self.fact
        ));
        statements
    }

    /// A change in the dimension refreshes the rows that pointed, or now point, at it.
    fn push(&self) -> Vec<String> {
        let (fact, dimension) = (&self.fact, &self.dimension);
        let watched = self.on.iter().map(|(_, key)| quote_ident(key));
        let watched: Vec<_> = watched.chain(self.copies.iter().map(|copy| copy.source.clone())).collect();
        let block = format!(
            "BEGIN\n  IF TG_OP = 'TRUNCATE' THEN\n    UPDATE {fact} SET {};\n  ELSIF TG_OP <> 'UPDATE' OR {} THEN\n    \
             UPDATE {fact} f SET ({}) = (SELECT {} FROM {dimension} d WHERE {})\n    WHERE {} OR {};\n  END IF;\n  RETURN NULL;\nEND",
            self.each_copy(|copy| format!("{} = NULL", copy.target)),
            columns_changed(&watched),
            self.each_copy(|copy| copy.target.clone()),
            self.each_copy(|copy| format!("d.{}", copy.source)),
            self.matches("f", "d"),
            self.matches("f", "OLD"),
            self.matches("f", "NEW"),
        );
        let function = self.function("push");
        let mut statements = trigger_function(&function, RunAs::Owner, &block);
        for (role, events, each) in
            [("push", "INSERT OR UPDATE OR DELETE", "ROW"), ("clear", "TRUNCATE", "STATEMENT")]
        {
            statements.push(format!(
                "CREATE TRIGGER {} AFTER {events} ON {dimension} FOR EACH {each} EXECUTE FUNCTION {function}()",
                self.trigger(role)
            ));
        }
        statements
    }

    fn matches(&self, fact: &str, dimension: &str) -> String {
        let pairs = self
            .on
            .iter()
            .map(|(f, d)| format!("{dimension}.{} = {fact}.{}", quote_ident(d), quote_ident(f)));
        pairs.collect::<Vec<_>>().join(" AND ")
    }

    fn each_copy(&self, text: impl Fn(&CopiedColumn) -> String) -> String {
        self.copies.iter().map(text).collect::<Vec<_>>().join(", ")
    }

    fn name(&self, prefix: &str, role: &str) -> String {
        let mut parts = vec![prefix, self.fact.name.as_str(), self.dimension.name.as_str()];
        parts.extend(self.on.iter().map(|(column, _)| column.as_str()));
        parts.push(role);
        derived_name(&parts)
    }

    fn function(&self, role: &str) -> TableName {
        TableName::new(&self.fact.schema, self.name("afs", role))
    }

    /// Triggers fire in name order, and these must see what the table's own triggers did to the row.
    fn trigger(&self, role: &str) -> String {
        quote_ident(&self.name("zz_afs", role))
    }
}

impl CopiedColumn {
    fn definition(&self) -> String {
        match &self.collation {
            Some(collation) => format!("{} COLLATE {collation}", self.data_type),
            None => self.data_type.clone(),
        }
    }
}

fn is_type(text: &str) -> bool {
    let dialect = PostgreSqlDialect {};
    let Ok(tokens) = Tokenizer::new(&dialect, text).tokenize() else { return false };
    let harmless = tokens.len() < 100
        && tokens.iter().all(|token| {
            use Token::{Comma, LBracket, LParen, Minus, Number, Period, RBracket, RParen, Word};
            matches!(token, Word(_) | Number(..) | Token::Whitespace(Whitespace::Space))
                || matches!(token, LParen | RParen | LBracket | RBracket | Comma | Period | Minus)
        });
    let mut parser = Parser::new(&dialect).with_tokens(tokens);
    harmless && parser.parse_data_type().is_ok() && parser.peek_token().token == Token::EOF
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_type_is_taken_as_one() {
        for good in ["text", "numeric(10,2)", "timestamp(3) with time zone", r#"app."My;Enum"[]"#, r#""C""#] {
            assert!(is_type(good), "{good}");
        }
        for bad in ["", "text; DROP TABLE t", "text --", "text DEFAULT f()", "int, DROP COLUMN a", "text /*"]
        {
            assert!(!is_type(bad), "{bad}");
        }
    }
}

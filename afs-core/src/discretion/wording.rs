//! The wording that is known to be a server's or AFS's own, and no row's.

/// What AFS puts before a server's message, each followed by a colon.
pub(super) const CONTEXTS: [&str; 9] = [
    "its setup failed",
    "its undo failed",
    "its answer could not be checked",
    "its table is temporary or gone",
    "it is cut short or does not parse",
    "no values could be found for it",
    "the original statement fails",
    "the original",
    "the rewrite",
];

/// Where AFS's own words end in a sentence, and those of a server, a parser or a caller's code begin.
pub(super) const LEAD_INS: [&str; 12] = [
    "without the change too: ",
    "fails: ",
    "failed: ",
    "was not run: ",
    "could not be generated: ",
    "could be made: ",
    "could not be restored (",
    "could not parse the SQL: ",
    "measured as the login role: ",
    "Not checked on this database: ",
    "statistics and not the source's (",
    "since others now use it: ",
];
/// The same, after a table's name and a colon.
pub(super) const UNFILLED: &str = "no rows could be generated for ";

/// What stands before a condition, which may come from a plan that was made with drawn values.
pub(super) const UNSATISFIED: &str = "nothing satisfied ";

/// How PostgreSQL and DuckDB begin their complaints about SQL, and AFS and its parser theirs.
pub(super) const COMPLAINTS: &str = "\
    column \"|column reference |relation \"|type \"|schema \"|table name \"|function |functions in index |\
    operator |syntax error |missing FROM-clause |invalid reference to |permission denied for |must be owner of |\
    aggregate functions |window functions |argument of |cannot cast |could not determine |data type |\
    access method |each UNION |UNION types |CASE types |subquery |for SELECT DISTINCT|SELECT DISTINCT ON |\
    there is no parameter |column |Referenced |Ambiguous reference |No function matches |Table with name |\
    Scalar Function with name |Cannot compare |Values list |Expected|constraint |a trigger|it |its |\
    the statement |the text |the SQL ";

/// What a SQLSTATE or its class stands for. The first that fits counts. Where PostgreSQL's message in English
/// starts with fixed words, these are they, so that a message which has lost its code is still known by them.
pub(super) const CONDITIONS: [(&str, &str); 32] = [
    ("08", "the connection failed"),
    ("0A", "the server does not support something in it"),
    ("21", "more than one row returned"),
    ("22001", "value too long"),
    ("22003", "a number is out of range"),
    ("22007", "an invalid date or time"),
    ("22008", "date/time field value out of range"),
    ("22012", "division by zero"),
    ("22P02", "invalid input syntax"),
    ("22", "a value does not fit its type or its function"),
    ("23502", "null value in column"),
    ("23505", "duplicate key value violates unique constraint"),
    ("23", "a constraint is broken"),
    ("25006", "the session only reads"),
    ("28", "the login was turned down"),
    ("3D", "the database does not exist"),
    ("3F", "a schema does not exist"),
    ("40", "it clashed with another transaction"),
    ("42501", "permission denied"),
    ("42601", "syntax error"),
    ("42702", "a column's name is ambiguous"),
    ("42703", "a column does not exist"),
    ("42803", "a column is neither grouped nor aggregated"),
    ("42883", "a function or an operator does not exist"),
    ("42P01", "a relation does not exist"),
    ("42", "the SQL is at fault"),
    ("53", "the server is short of space, memory or connections"),
    ("54", "a limit of the server's is exceeded"),
    ("55P03", "canceling statement due to lock timeout"),
    ("57014", "it ran out of time"),
    ("57", "the server ended the session"),
    ("P0", "a function raised an error"),
];
pub(super) const OTHER_CONDITION: &str = "an error while running";

/// These may stand wherever a name may.
pub(super) const TYPES: &str = "\
    array bigint boolean bpchar bytea character date decimal double hugeint integer integer_literal interval json \
    jsonb numeric precision real smallint string_literal text time timestamp timestamptz unknown uuid varchar varying";

/// A number before one of these is a figure of the run's.
pub(super) const UNITS: &str = "ms s min h kB MB GB row rows points generated";
/// A number after one of these is a place or a code.
pub(super) const NUMBERED: [&str; 3] = ["(line ", ", column ", "SQLSTATE "];

/// The words of AFS's own reasons, and of the complaints.
pub(super) const VOCABULARY: &str = "\
    a about access accessed act add advice advised after against aggregate ahead all allowed already also \
    ambiguous among an analyze and another answer answering any appear application applied apply are \
    argument as at back be because been before being binder both bring btree budget build \
    built busy but by calls can canceling cannot captured case cast catalog change changed changes \
    check checked class clause closed column columns command compare concurrently confirmed connection constraint \
    conversion convert copied copy costliest could create creates cursor cut data database deadlock declare \
    deeper default delete denied detected determine did different disk distinct division does dry due duplicate \
    during each end ended entry error exceeds exist exists expected expression expressions extension failed fails \
    faster field file finish for foreign fork form found fresh from function functions gains generic given go gone \
    got group has have here hidden holds how idle if immutable in index input insert into \
    invalid is it its key larger left let level lightest limit line list lock long longer lost make many \
    marked match matched matches maximum may memory merge message method missing more most must name near needed \
    needs nests never new no not nothing now null number of off on once one only operator or order other out outer \
    over overflow owner parameter parameters parse parser permission plan planner policy predicate prepared \
    psql query quote ran range reached read reference referenced relation returned rewrite rewritten role rollback \
    row rows run runs s same scalar schema second security select server set setup short show size slower slows so \
    something source space sql sqlstate stale starts statement statements stopped string subquery superuser \
    syntax table taken takes template temporary than that the them then there this those timeout \
    to too top transaction tried trigger type types typographic under undo union unique update use used users \
    uses using utility value values view violates waiting was were when where which whole whose window with \
    without yes zero zone";

//! How PostgreSQL lays rows and index entries out in its pages.

/// The size of a page.
pub const PAGE_BYTES: f64 = 8192.0;
/// A page's header and a row's are both this long.
pub const HEADER_BYTES: f64 = 24.0;
/// Rows are padded to this.
pub const ALIGNMENT: f64 = 8.0;
/// What a row holds of a value that is stored apart.
pub const TOAST_POINTER_BYTES: f64 = 18.0;
const LINE_POINTER_BYTES: f64 = 4.0;

/// A length rounded up to a multiple.
pub fn padded(length: f64, to: f64) -> f64 {
    (length / to).ceil() * to
}

/// A row's mean share of its page. Padding, and the room that is left in a page, even out only as lengths vary.
pub fn row_bytes(length: f64, deviation: f64) -> f64 {
    /// Evenly spread, with a deviation of 1.
    fn mean(value: impl Fn(f64) -> f64) -> f64 {
        (-20..=20).map(|step| value(f64::from(step) / 12.0)).sum::<f64>() / 41.0
    }
    let row = mean(|by| padded((length + by * deviation).round(), ALIGNMENT)) + LINE_POINTER_BYTES;
    let within_page = deviation / (PAGE_BYTES / row).sqrt().max(1.0);
    mean(|by| {
        PAGE_BYTES
            / ((PAGE_BYTES - HEADER_BYTES) / (row + by * within_page).max(HEADER_BYTES)).floor().max(1.0)
    })
}

/// What each row adds to a table that is written anew with longer rows. Inserts put short rows into the gaps of earlier
/// pages and a rewrite does not, which costs each page about the lengths' deviation.
pub fn widening(before: f64, after: f64, deviation: f64) -> f64 {
    let after = row_bytes(after, deviation);
    after - row_bytes(before, deviation) + deviation * after / PAGE_BYTES
}

/// The size of a new B-tree over so many rows, with so many different keys of this length.
pub fn btree_bytes(rows: f64, values: f64, key_bytes: f64) -> f64 {
    // A header and a line pointer.
    let entry = padded(key_bytes, ALIGNMENT) + 12.0;
    // Equal keys are stored once, with six bytes for each row and then padding. A tenth of each page is left free.
    (values * (entry + 3.0) + rows * 6.0).min(rows * entry) / 0.9 + 2.0 * PAGE_BYTES
}

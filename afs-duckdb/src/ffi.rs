//! DuckDB's C API, as far as AFS uses it. All of the crate's unsafe code is here.
//!
//! Each handle is owned by one value, which frees it when dropped. Errors are DuckDB's own messages.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::path::Path;
use std::ptr::null_mut;

type Handle = *mut c_void;
type Text = *const c_char;
type Result<T> = std::result::Result<T, String>;

const SUCCESS: u32 = 0;
const SELECT: u32 = 1;
const BIGINT: u32 = 5;
const VARCHAR: u32 = 17;
/// A `duckdb_string_t` is a length, then either this many bytes or a prefix and a pointer.
const INLINED_BYTES: usize = 12;

/// `duckdb_result`, whose fields are all private.
#[repr(C)]
#[derive(Clone, Copy)]
struct RawResult([u64; 3], [Handle; 3]);

macro_rules! api {
    ($($name:ident($($argument:ty),*) $(-> $returns:ty)?;)*) => {
        pub(crate) struct Api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $returns)?,)*
            /// Streaming is due for removal. Without it, DuckDB holds a whole answer before it gives the first row.
            execute: unsafe extern "C" fn(Handle, *mut RawResult) -> u32,
        }

        impl Api {
            /// The library is never unloaded: its threads may outlive every handle.
            pub(crate) fn load(path: &Path) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the file is trusted to be DuckDB's library, whose initialisers are harmless, and each
                // signature is the one in duckdb.h.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(path)?);
                    let streaming = library.get("duckdb_execute_prepared_streaming");
                    Ok(Self {
                        $($name: *library.get(concat!("duckdb_", stringify!($name)))?,)*
                        execute: *streaming.or_else(|_| library.get("duckdb_execute_prepared"))?,
                    })
                }
            }
        }
    };
}

// None of these is deprecated.
api! {
    library_version() -> Text;
    free(Handle);
    create_config(*mut Handle) -> u32;
    set_config(Handle, Text, Text) -> u32;
    destroy_config(*mut Handle);
    open_ext(Text, *mut Handle, Handle, *mut *mut c_char) -> u32;
    close(*mut Handle);
    connect(Handle, *mut Handle) -> u32;
    disconnect(*mut Handle);
    interrupt(Handle);
    prepare(Handle, Text, *mut Handle) -> u32;
    prepare_error(Handle) -> Text;
    destroy_prepare(*mut Handle);
    prepared_statement_type(Handle) -> u32;
    nparams(Handle) -> u64;
    param_type(Handle, u64) -> u32;
    result_error(*mut RawResult) -> Text;
    column_count(*mut RawResult) -> u64;
    column_type(*mut RawResult, u64) -> u32;
    destroy_result(*mut RawResult);
    fetch_chunk(RawResult) -> Handle;
    destroy_data_chunk(*mut Handle);
    data_chunk_get_size(Handle) -> u64;
    data_chunk_get_vector(Handle, u64) -> Handle;
    vector_get_data(Handle) -> Handle;
    vector_get_validity(Handle) -> *const u64;
}

fn c_text(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| "Parser Error: the text holds a NUL character".to_owned())
}

/// # Safety
///
/// `text` is null, or a C string that is alive.
unsafe fn owned(text: Text) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

impl Api {
    /// Such as `v1.5.1`.
    pub(crate) fn version(&self) -> String {
        // SAFETY: it returns a static string.
        unsafe { owned((self.library_version)()) }.unwrap_or_default()
    }

    pub(crate) fn open(&'static self, path: &str, options: &[(&str, &str)]) -> Result<Database> {
        let path = c_text(path)?;
        let options = options.iter().map(|(name, value)| Ok((c_text(*name)?, c_text(*value)?)));
        let options = options.collect::<Result<Vec<_>>>()?;
        let (mut config, mut raw, mut error) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the strings outlive the calls, and the configuration and the message are each freed once.
        unsafe {
            let opened = (self.create_config)(&mut config) == SUCCESS
                && options.iter().all(|(k, v)| (self.set_config)(config, k.as_ptr(), v.as_ptr()) == SUCCESS)
                && (self.open_ext)(path.as_ptr(), &mut raw, config, &mut error) == SUCCESS;
            let message = owned(error);
            (self.free)(error.cast());
            (self.destroy_config)(&mut config);
            match opened {
                true => Ok(Database { api: self, raw }),
                false => Err(message.unwrap_or_else(|| "DuckDB refused its configuration".to_owned())),
            }
        }
    }
}

pub(crate) struct Database {
    api: &'static Api,
    raw: Handle,
}

/// It keeps its database open.
pub(crate) struct Connection {
    api: &'static Api,
    raw: Handle,
}

// SAFETY: DuckDB locks a database and a connection itself, and an interrupt is meant to come from another thread.
unsafe impl Send for Database {}
unsafe impl Sync for Database {}
unsafe impl Send for Connection {}
unsafe impl Sync for Connection {}

impl Database {
    pub(crate) fn connect(&self) -> Result<Connection> {
        let mut raw = null_mut();
        // SAFETY: the database is open.
        match unsafe { (self.api.connect)(self.raw, &mut raw) } {
            SUCCESS => Ok(Connection { api: self.api, raw }),
            _ => Err("Connection Error: DuckDB refused a connection".to_owned()),
        }
    }
}

impl Connection {
    /// Stops the running statement, if there is one.
    pub(crate) fn interrupt(&self) {
        // SAFETY: the connection is open.
        unsafe { (self.api.interrupt)(self.raw) }
    }

    /// Plans exactly one statement.
    pub(crate) fn prepare(&self, sql: &str) -> Result<Prepared<'_>> {
        let sql = c_text(sql)?;
        let mut prepared = Prepared { api: self.api, raw: null_mut(), connection: PhantomData };
        // SAFETY: the connection is open; a statement that failed holds its message until it is dropped.
        unsafe {
            match (self.api.prepare)(self.raw, sql.as_ptr(), &mut prepared.raw) {
                SUCCESS => Ok(prepared),
                _ => Err(owned((self.api.prepare_error)(prepared.raw)).unwrap_or_default()),
            }
        }
    }
}

pub(crate) struct Prepared<'c> {
    api: &'static Api,
    raw: Handle,
    connection: PhantomData<&'c Connection>,
}

impl Prepared<'_> {
    pub(crate) fn is_query(&self) -> bool {
        // SAFETY: the statement is alive.
        unsafe { (self.api.prepared_statement_type)(self.raw) == SELECT }
    }

    /// Each parameter's `duckdb_type`, which is 0 where DuckDB cannot tell.
    pub(crate) fn parameter_types(&self) -> Vec<u32> {
        // SAFETY: the statement is alive, and its parameters are numbered from 1.
        unsafe { (1..=(self.api.nparams)(self.raw)).map(|n| (self.api.param_type)(self.raw, n)).collect() }
    }

    pub(crate) fn run(&self) -> Result<Stream<'_>> {
        let raw = RawResult([0; 3], [null_mut(); 3]);
        let mut stream = Stream { api: self.api, raw, types: Vec::new(), statement: PhantomData };
        // SAFETY: the statement is alive; a result that failed holds its message until it is dropped.
        unsafe {
            if (self.api.execute)(self.raw, &mut stream.raw) != SUCCESS {
                return Err(owned((self.api.result_error)(&mut stream.raw)).unwrap_or_default());
            }
            let columns = 0..(self.api.column_count)(&mut stream.raw);
            stream.types = columns.map(|at| (self.api.column_type)(&mut stream.raw, at)).collect();
        }
        Ok(stream)
    }
}

pub(crate) struct Stream<'s> {
    api: &'static Api,
    raw: RawResult,
    types: Vec<u32>,
    statement: PhantomData<&'s Prepared<'s>>,
}

impl Stream<'_> {
    pub(crate) fn next(&mut self) -> Result<Option<Chunk<'_>>> {
        // SAFETY: the result is alive, and the chunk is ours to free.
        unsafe {
            let raw = (self.api.fetch_chunk)(self.raw);
            if raw.is_null() {
                return owned((self.api.result_error)(&mut self.raw)).map_or(Ok(None), Err);
            }
            let rows = (self.api.data_chunk_get_size)(raw) as usize;
            Ok(Some(Chunk { api: self.api, raw, types: &self.types, rows }))
        }
    }
}

/// Up to a few thousand rows.
pub(crate) struct Chunk<'r> {
    api: &'static Api,
    raw: Handle,
    types: &'r [u32],
    rows: usize,
}

impl Chunk<'_> {
    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// A row's values. Only `VARCHAR` and `BIGINT` are read; any other type comes as NULL, so cast it.
    pub(crate) fn row(&self, row: usize) -> impl Iterator<Item = Option<Cow<'_, str>>> {
        assert!(row < self.rows);
        // SAFETY: the row and the column exist, a fetched chunk's vectors are flat, and each is read as its type.
        self.types.iter().zip(0..).map(move |(kind, column)| unsafe {
            let vector = (self.api.data_chunk_get_vector)(self.raw, column);
            let validity = (self.api.vector_get_validity)(vector);
            if !validity.is_null() && (*validity.add(row / 64) >> (row % 64)) & 1 == 0 {
                return None;
            }
            let data = (self.api.vector_get_data)(vector);
            match *kind {
                BIGINT => Some(data.cast::<i64>().add(row).read_unaligned().to_string().into()),
                VARCHAR => {
                    let string = data.cast::<u8>().add(row * 16).cast_const();
                    let length = string.cast::<u32>().read_unaligned() as usize;
                    let bytes = match length <= INLINED_BYTES {
                        true => string.add(4),
                        false => string.add(8).cast::<*const u8>().read_unaligned(),
                    };
                    Some(String::from_utf8_lossy(std::slice::from_raw_parts(bytes, length)))
                }
                _ => None,
            }
        })
    }
}

macro_rules! freed_by {
    ($($owner:ty => $free:ident,)*) => {$(
        impl Drop for $owner {
            fn drop(&mut self) {
                // SAFETY: the handle is owned, and DuckDB passes over one that is null.
                unsafe { (self.api.$free)(&mut self.raw) }
            }
        }
    )*};
}

freed_by! {
    Database => close,
    Connection => disconnect,
    Prepared<'_> => destroy_prepare,
    Stream<'_> => destroy_result,
    Chunk<'_> => destroy_data_chunk,
}

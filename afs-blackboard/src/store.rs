//! The folder, and appending to its files.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{At, Error, Result};
use crate::names::{self, Shelf};
use crate::private::{self, create_private_folder, private_file};
use crate::{Entry, Filter, Selection, head, lines};

/// A folder with one append-only file for each engine and benchmark. Any number of processes may share it.
#[derive(Debug, Clone)]
pub struct Blackboard {
    folder: PathBuf,
    interrupt: Arc<AtomicBool>,
}

/// `.afs/blackboard` in the working folder.
impl Default for Blackboard {
    fn default() -> Self {
        Self::new(Path::new(".afs").join("blackboard"))
    }
}

impl Blackboard {
    /// The blackboard in `folder`, which is made when something is first written. Until then, reading is an error.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), interrupt: Arc::default() }
    }

    /// Makes long operations end with [`Error::Interrupted`] soon after `flag` is set.
    #[must_use]
    pub fn interruptible(mut self, flag: Arc<AtomicBool>) -> Self {
        self.interrupt = flag;
        self
    }

    /// The folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The engines that have a file, in order.
    pub fn engines(&self) -> Result<Vec<String>> {
        Ok(crate::entry::distinct(self.files(None, None)?.into_iter().map(|(shelf, _)| shelf.engine)))
    }

    /// The benchmarks that have a file for `engine`, in order.
    pub fn benchmarks(&self, engine: &str) -> Result<Vec<String>> {
        Ok(crate::entry::distinct(
            self.files(Some(engine), None)?.into_iter().map(|(shelf, _)| shelf.benchmark),
        ))
    }

    /// The current entries of one engine and benchmark.
    pub fn load(&self, engine: &str, benchmark: &str) -> Result<Selection> {
        self.query(&Filter::new().engine(engine).benchmark(benchmark))
    }

    /// Adds an entry to the file that its `base` names. Once this returns, the entry is on disk.
    pub fn append(&self, entry: &Entry) -> Result<()> {
        self.append_all([entry])
    }

    /// Adds entries with one write to each file. If any of them is invalid, none is written.
    pub fn append_all<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<()> {
        let mut pending = BTreeMap::<Shelf, String>::new();
        for entry in entries {
            let line = new_line_of(entry)?;
            pending.entry(shelf_of(entry)?).or_default().extend([&line, "\n"]);
        }
        // A run that had nothing to try has started a blackboard too.
        create_private_folder(&self.folder).at(&self.folder)?;
        pending.iter().try_for_each(|(shelf, lines)| self.append_lines(shelf, lines))
    }

    /// The folder has to be there.
    pub(crate) fn append_lines(&self, shelf: &Shelf, lines: &str) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let path = self.path(shelf);
        let file = private_file(&self.folder).read(true).append(true).create(true).open(&path);
        file.and_then(|file| append_whole(file, lines.as_bytes())).at(&path)
    }

    pub(crate) fn path(&self, shelf: &Shelf) -> PathBuf {
        self.folder.join(shelf.file_name())
    }

    /// The files of an engine, a benchmark, both or any, in order.
    pub(crate) fn files(
        &self,
        engine: Option<&str>,
        benchmark: Option<&str>,
    ) -> Result<Vec<(Shelf, PathBuf)>> {
        let engine = engine.map(names::checked_engine).transpose()?;
        let benchmark = benchmark.map(|name| names::checked("benchmark", name)).transpose()?;
        private::close_state(&self.folder);
        let listing = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Error::Missing(self.folder.clone()));
            }
            listing => listing.at(&self.folder)?,
        };
        let mut files = Vec::new();
        for item in listing {
            let item = item.at(&self.folder)?;
            if let Some(shelf) = item.file_name().to_str().and_then(Shelf::from_file_name)
                && engine.as_ref().is_none_or(|engine| *engine == shelf.engine)
                && benchmark.is_none_or(|benchmark| benchmark == shelf.benchmark)
            {
                files.push((shelf, item.path()));
            }
        }
        files.sort();
        Ok(files)
    }

    pub(crate) fn check_interrupt(&self) -> Result<()> {
        if self.interrupt.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

pub(crate) fn shelf_of(entry: &Entry) -> Result<Shelf> {
    match (&entry.base.engine, &entry.base.benchmark) {
        (Some(engine), Some(benchmark)) => Shelf::new(engine, benchmark),
        _ => Err(Error::Invalid(
            "the entry needs `base.engine` and `base.benchmark`, which name its file".into(),
        )),
    }
}

/// An entry's line, if a reader would accept it.
pub(crate) fn line_of(entry: &Entry) -> Result<String> {
    let line = entry.to_json();
    if line.len() >= lines::MAX_LINE_BYTES {
        return Err(lines::too_long().into());
    }
    head::read(&line, |_| ())?;
    Ok(line)
}

/// The same, and if its measurements can be read. Whatever an entry holds, it can be retired.
pub(crate) fn new_line_of(entry: &Entry) -> Result<String> {
    let line = line_of(entry)?;
    let misfit = head::read(&line, |head| head.misfit().filter(|_| !head.is_retired()))?;
    misfit.map_or(Ok(line), |misfit| Err(Error::Invalid(misfit)))
}

/// The lock dies with its process, so a killed writer blocks nobody; at worst it leaves a torn last line.
fn append_whole(mut file: File, lines: &[u8]) -> io::Result<()> {
    file.lock()?;
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    if length > 0 {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    let separator: &[u8] = if last == [b'\n'] { b"" } else { b"\n" };
    let written = file.write_all(&[separator, lines].concat());
    if written.is_err() {
        // A full disk must not leave half an entry. If this fails too, the next append copes.
        let _ = file.set_len(length);
    }
    file.unlock()?;
    written?;
    file.sync_data()
}

/// Writes a file so that it is either whole or as it was. One that is not `private` is like any file of the
/// user's, unless it is in `.afs`.
pub(crate) fn replace_file(
    path: &Path,
    private: bool,
    write: impl FnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut options = if private || private::state_of(folder).is_some() {
        create_private_folder(folder).map(|()| private_file(folder)).at(folder)?
    } else {
        fs::create_dir_all(folder).map(|()| OpenOptions::new()).at(folder)?
    };
    let create = |path: &Path| options.write(true).create_new(true).open(path);
    let mut draft = tempfile::Builder::new().make_in(folder, create).at(path)?;
    write(draft.as_file_mut())?;
    draft.persist(path).map(drop).map_err(|failure| failure.error).at(path)
}

//! Keeping what AFS stores to its owner. It holds SQL with its literals, and a result holds rows.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

const STATE: &str = ".afs";
const OWNER_FOLDER: u32 = 0o700;
const OWNER_FILE: u32 = 0o600;
const GROUP_FILE: u32 = 0o660;
const GROUP_WRITES: u32 = 0o020;
const OTHERS: u32 = 0o077;

/// Makes a folder, and any above it, for its owner alone. An `.afs` folder is also kept out of git.
#[doc(hidden)]
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, OWNER_FOLDER);
    builder.recursive(true).create(folder)?;
    close_state(folder);
    state_of(folder).map_or(Ok(()), keep_out_of_git)
}

/// Options for a new file in `folder`. It is its owner's alone, unless the folder was opened to a group's writes.
#[doc(hidden)]
pub fn private_file(folder: &Path) -> OpenOptions {
    let mut options = OpenOptions::new();
    let is_shared = mode(folder) & GROUP_WRITES != 0;
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if is_shared { GROUP_FILE } else { OWNER_FILE });
    options
}

/// Has git ignore all that is in a folder, unless the folder has rules of its own.
#[doc(hidden)]
pub fn keep_out_of_git(folder: &Path) -> io::Result<()> {
    match private_file(folder).write(true).create_new(true).open(folder.join(".gitignore")) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created?.write_all(b"*\n"),
    }
}

/// Takes an open folder, and all that is in it, from everyone but its owner. What cannot be changed, such as
/// another user's file, is no reason to stop: new files are private wherever they are.
#[doc(hidden)]
pub fn close_folder(folder: &Path) {
    if mode(folder) & OTHERS == 0 {
        return;
    }
    let inside = walkdir::WalkDir::new(folder).min_depth(1).into_iter().flatten();
    let inside = inside.filter(|item| !item.path_is_symlink()).map(walkdir::DirEntry::into_path);
    // The folder comes last, so that an interrupted walk is made again.
    for path in inside.chain([folder.to_owned()]) {
        #[cfg(unix)]
        let _ =
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(mode(&path) & !OTHERS));
    }
}

/// Closes the `.afs` that a folder is or is in, if it is open.
pub(crate) fn close_state(folder: &Path) {
    state_of(folder).into_iter().for_each(close_folder);
}

/// The `.afs` that a folder is or is in.
pub(crate) fn state_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.ends_with(STATE))
}

/// 0 where it is not known.
fn mode(path: &Path) -> u32 {
    #[cfg(unix)]
    return path.metadata().map_or(0, |found| std::os::unix::fs::MetadataExt::mode(&found));
    #[cfg(not(unix))]
    0
}

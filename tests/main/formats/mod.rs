//! The JSON that AFS prints, stores and reads. `afs-py/tests/test_stored.py` gives the same files to commands.

mod schemas;
mod stored;

//! What a node reports.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Something that a node or its program did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// The node can take a run, or a Hermit guest has booted.
    Ready,
    /// A line of standard output.
    Output(String),
    /// A line of standard error.
    Remark(String),
    /// Bytes of the standard output of a user's program.
    RawOutput(Vec<u8>),
    /// Bytes of its standard error.
    RawError(Vec<u8>),
    /// The contents of its result file.
    File(String),
    /// What a user's program has done to the file of this name in its output folder.
    OutputFile(String, FileChange),
    /// Its server is ready for a client.
    Listening,
    /// The CPU time that the host has spent on the run that is about to finish.
    CpuTime(Duration),
    /// Its program has ended with this status.
    Finished(u8),
    /// The node has failed, for this reason, and its program has no status.
    Died(String),
}

/// The callback for a node's events. Any thread may call it.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

/// A change to a file. The first three create it if need be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileChange {
    /// Empties it.
    Truncate,
    /// Keeps what it has.
    Touch,
    /// Fails if it exists.
    CreateNew,
    /// Writes at this offset.
    Write(u64, Vec<u8>),
    /// Writes at its end.
    Append(Vec<u8>),
    /// Deletes it.
    Remove,
    /// Makes a folder of that name.
    MakeFolder,
    /// Gives it this name.
    Rename(String),
}

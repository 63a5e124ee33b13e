//! Relays a guest's streams to the launcher's, and writes its result file on the host.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::output_folder::OutputFolder;
use crate::spec::{Event, Workload};
use crate::terminal::streams;
use hermit_perftest_outputs as outputs;

pub struct Relay<'a> {
    /// The result file's name comes from the workload, never from the guest.
    workload: &'a Workload,
    /// The latest result and why it is not in its file.
    unsaved: Option<(String, anyhow::Error)>,
    output_folder: Option<OutputFolder>,
}

impl<'a> Relay<'a> {
    pub fn new(workload: &'a Workload, output_folder: Option<PathBuf>) -> Result<Self> {
        Ok(Self {
            workload,
            unsaved: None,
            output_folder: output_folder.map(OutputFolder::create).transpose()?,
        })
    }

    /// Relays one event. Fails only to end an endless run whose output nobody reads.
    pub fn pass_on(&mut self, event: &Event) -> Result<()> {
        self.output_folder.iter_mut().for_each(|folder| folder.take(event));
        match (event, self.workload.json_file()) {
            (Event::Output(line), _) => streams::print(line),
            (Event::Remark(line), _) => streams::eprint(line),
            (Event::RawOutput(bytes), _) => streams::write_stdout(bytes),
            (Event::RawError(bytes), _) => streams::write_stderr(bytes),
            (Event::File(contents), Some(path)) => {
                let error = outputs::write(path.as_ref(), contents).err();
                self.unsaved = error.map(|error| (contents.clone(), error));
            }
            _ => {}
        }
        ensure!(!(streams::stdout_has_failed() && self.workload.may_be_endless()), streams::Unread);
        Ok(())
    }

    /// Returns false if a file could not be saved. A result is then printed, so that it is not lost.
    pub fn finish(self) -> bool {
        let Some((contents, error)) = self.unsaved else {
            return self.output_folder.is_none_or(|folder| folder.is_whole());
        };
        streams::eprint(format_args!("error: {error:#}; its contents follow"));
        streams::write_stdout(contents.as_bytes());
        false
    }
}

/// Shows a server's streams beside its client's, each line after a mark.
#[derive(Default)]
pub struct ServerLines {
    /// The unfinished line of its standard output, and of its standard error.
    unfinished: [Vec<u8>; 2],
}

impl ServerLines {
    pub fn pass_on(&mut self, event: &Event) {
        match event {
            Event::Output(line) => self.add(0, format!("{line}\n").as_bytes()),
            Event::Remark(line) => self.add(1, format!("{line}\n").as_bytes()),
            Event::RawOutput(bytes) => self.add(0, bytes),
            Event::RawError(bytes) => self.add(1, bytes),
            Event::Finished(_) => {
                for stream in 0..2 {
                    let end: &[u8] = if self.unfinished[stream].is_empty() { b"" } else { b"\n" };
                    self.add(stream, end);
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, stream: usize, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut self.unfinished[stream];
            line.extend(piece);
            if piece.ends_with(b"\n") {
                let write = [streams::write_stdout, streams::write_stderr][stream];
                write(&[b"server: ", &std::mem::take(line)[..]].concat());
            }
        }
    }
}

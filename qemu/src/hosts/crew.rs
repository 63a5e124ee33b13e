//! The two agents, seen from the machine that gives the orders.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hermit_perftest_report::System;

use super::protocol::{Order, Reply};
use super::ssh::Session;
use crate::pair::{GRACE_AFTER_FAILURE, GRACE_AFTER_SUCCESS, Hung, Role, Transcript};
use crate::vm::Event;
use crate::{linux, progress};

/// For anything but a test: a copy, a driver's start, a boot.
const PATIENCE: Duration = linux::BOOT_PATIENCE;

pub struct Crew {
    pub hosts: [String; 2],
    /// By [`Role`]; `None` once it has ended.
    sessions: [Option<Session>; 2],
    replies: Receiver<(Role, Option<Reply>)>,
}

impl Crew {
    /// One host after the other, since each may ask for a password.
    pub fn connect(ssh: &[String], hosts: [String; 2]) -> Result<Self> {
        let (sender, replies) = mpsc::channel();
        let mut crew = Self { hosts, sessions: [None, None], replies };
        for role in Role::BOTH {
            let (sender, host) = (sender.clone(), &crew.hosts[role as usize]);
            eprintln!("Copying this program to {host}");
            let session = Session::open(ssh, host, move |reply| _ = sender.send((role, reply)))?;
            crew.sessions[role as usize] = Some(session);
            crew.gather(&[role], |reply| matches!(reply, Reply::Hello).then_some(())).context(
                "cannot start this program there. It needs ssh to work, x86-64 Linux with a C library \
                 as new as this one, and a $TMPDIR or /var/tmp that allows programs",
            )?;
            crew.sessions[role as usize].iter().for_each(Session::start_heartbeat);
        }
        Ok(crew)
    }

    pub fn send(&self, role: Role, order: &Order) {
        self.sessions[role as usize].iter().for_each(|session| session.send(order));
    }

    /// `None` after a silence of `patience`. Whatever went wrong on a host is an error.
    fn next(&mut self, patience: Duration) -> Result<Option<(Role, Reply)>> {
        let Ok((role, reply)) = self.replies.recv_timeout(patience) else { return Ok(None) };
        let host = &self.hosts[role as usize];
        match reply {
            Some(Reply::Failed(reason) | Reply::Event(Event::Died(reason))) => {
                bail!("{host}: {reason}")
            }
            Some(reply) => Ok(Some((role, reply))),
            None => {
                self.sessions[role as usize] = None;
                bail!("the ssh session with {host} has ended")
            }
        }
    }

    /// Waits until `pick` has taken a reply of each role, and returns those in that order.
    pub fn gather<T>(
        &mut self,
        roles: &[Role],
        mut pick: impl FnMut(Reply) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut picked = [None, None];
        while let Some(&laggard) = roles.iter().find(|&&role| picked[role as usize].is_none()) {
            let (role, reply) = self.next(PATIENCE)?.ok_or_else(|| self.silence(laggard))?;
            picked[role as usize] = pick(reply).or(picked[role as usize].take());
        }
        Ok(roles.iter().filter_map(|&role| picked[role as usize].take()).collect())
    }

    fn silence(&self, role: Role) -> anyhow::Error {
        anyhow!("{} has not answered in {} s", self.hosts[role as usize], PATIENCE.as_secs())
    }

    /// As [`Pair::run_within`](crate::pair::Pair::run_within), with each side's whole command.
    pub fn run(
        &mut self,
        system: &System,
        words: [Vec<String>; 2],
        limit: Duration,
    ) -> Result<[Transcript; 2]> {
        let start = |role| Order::Start(system.clone(), role, words[role as usize].clone());
        self.send(Role::Server, &start(Role::Server));
        let mut transcripts: [Transcript; 2] = Default::default();
        let (mut running, mut patience, mut has_client) = (vec![Role::Server], PATIENCE, false);
        while !running.is_empty() {
            let Some((role, reply)) = self.next(patience.min(limit))? else {
                running.iter().for_each(|&role| self.send(role, &Order::Stop));
                self.gather(&running, |reply| {
                    matches!(reply, Reply::Event(Event::Finished(_))).then_some(())
                })?;
                ensure!(patience <= limit, Hung(limit));
                ensure!(has_client, self.silence(Role::Server));
                break;
            };
            let Reply::Event(event) = reply else { continue };
            match event {
                Event::Listening if !has_client => {
                    self.send(Role::Client, &start(Role::Client));
                    running.push(Role::Client);
                    (patience, has_client) = (Duration::MAX, true);
                }
                Event::Finished(status) => {
                    running.retain(|&other| other != role);
                    patience = if status == 0 { GRACE_AFTER_SUCCESS } else { GRACE_AFTER_FAILURE };
                }
                _ => {}
            }
            transcripts[role as usize].record(event);
        }
        Ok(transcripts)
    }

    /// Has both hosts put back as they were, whatever has become of the other.
    pub fn restore(&mut self) -> Result<()> {
        let _progress = progress::step("Restoring both hosts".into());
        Role::BOTH.into_iter().for_each(|role| self.send(role, &Order::Restore));
        let mut outcomes = [None, None];
        while (0..2).any(|side| self.sessions[side].is_some() && outcomes[side].is_none())
            && let Ok((role, reply)) = self.replies.recv_timeout(PATIENCE)
        {
            match reply {
                Some(Reply::Restored(failure)) => outcomes[role as usize] = Some(failure),
                None => self.sessions[role as usize] = None,
                Some(_) => {}
            }
        }
        let complaint = |(host, outcome): (&String, Option<Option<String>>)| match outcome {
            Some(failure) => failure.map(|failure| format!("{host} is not restored: {failure}")),
            None => Some(format!(
                "{host} is out of reach; it restores itself within two minutes, but check it"
            )),
        };
        let complaints: Vec<_> = self.hosts.iter().zip(outcomes).filter_map(complaint).collect();
        ensure!(complaints.is_empty(), complaints.join("; "));
        Ok(())
    }
}

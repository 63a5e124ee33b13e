//! The order of a session, on nodes that only report what they are told to.

use std::sync::Mutex;
use std::thread;

use super::*;
use crate::spec::{Role, System, Workload};

const SHORT: Duration = Duration::from_millis(50);
const TIMEOUTS: Timeouts =
    Timeouts { hermit_boot: SHORT, after_success: SHORT, after_failure: SHORT, ..Timeouts::LOCAL };

type Log = Arc<Mutex<Vec<String>>>;

struct Scripted {
    name: &'static str,
    on_start: Vec<Event>,
    sink: Sink,
    log: Log,
}

impl Node for Scripted {
    fn start(&mut self, _: &RunSpec) -> Result<()> {
        self.log.lock().unwrap().push(format!("start {}", self.name));
        self.on_start.drain(..).for_each(&*self.sink);
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.log.lock().unwrap().push(format!("stop {}", self.name));
        (self.sink)(Event::Finished(1));
        Ok(())
    }
}

/// Returns each run's status or the error, and what was done to the nodes and heard from them.
fn play(
    system: System,
    silence: Duration,
    nodes: &[(&'static str, Role, &[Event])],
) -> (Result<Vec<Option<u8>>>, String) {
    let log = Log::default();
    let mut session = Session::new(TIMEOUTS);
    let mut runs = Vec::new();
    for &(name, role, events) in nodes {
        let log = log.clone();
        let node = session.add(name.into(), |sink| {
            Ok(Box::new(Scripted { name, on_start: events.into(), sink, log }))
        });
        runs.push((
            node.unwrap(),
            RunSpec { system, role, workload: Workload::from_line("ib_send_bw") },
        ));
    }
    let outcome = session.run(&runs, silence, |node, event| {
        log.lock()
            .unwrap()
            .extend((*event == Event::Listening).then(|| format!("{} listens", nodes[node.0].0)));
        Ok(())
    });
    let statuses = outcome.map(|transcripts| transcripts.iter().map(|it| it.status).collect());
    (statuses, log.lock().unwrap().join(", "))
}

#[test]
fn clients_start_once_every_server_listens_and_those_left_over_are_stopped() {
    let (statuses, log) = play(
        System::LINUX_STOCK,
        Duration::MAX,
        &[
            ("c", Role::Client, &[Event::Finished(0)]),
            ("a", Role::Server, &[Event::Listening]),
            ("b", Role::Server, &[Event::Listening]),
            ("d", Role::Client, &[Event::Finished(3)]),
        ],
    );
    assert_eq!(statuses.unwrap(), [Some(0), None, None, Some(3)]);
    assert_eq!(log, "start a, start b, a listens, b listens, start c, start d, stop a, stop b");
}

#[test]
fn no_client_starts_for_a_server_that_has_failed() {
    let nodes: [(_, _, &[_]); 2] =
        [("a", Role::Server, &[Event::Finished(2)]), ("b", Role::Client, &[])];
    let (statuses, log) = play(System::LINUX_STOCK, Duration::MAX, &nodes);
    assert_eq!((statuses.unwrap(), &*log), (vec![Some(2), None], "start a"));
}

#[test]
fn silence_stops_every_run() {
    let nodes: [(_, _, &[_]); 2] =
        [("a", Role::Server, &[Event::Listening]), ("b", Role::Client, &[])];
    let (outcome, log) = play(System::LINUX_STOCK, SHORT, &nodes);
    assert!(outcome.unwrap_err().is::<Hung>());
    assert!(log.ends_with("stop a, stop b"), "{log}");
}

#[test]
fn a_talkative_server_does_not_hide_a_client_that_never_boots() {
    let mut session = Session::new(TIMEOUTS);
    let mut add = |name: &'static str, role, system, on_start: &[Event]| {
        let create = |sink: Sink| -> Result<Box<dyn Node>> {
            let chatter = Arc::downgrade(&sink);
            thread::spawn(move || {
                while chatter.upgrade().map(|sink| sink(Event::Output("waiting".into()))).is_some()
                {
                    thread::sleep(SHORT / 10);
                }
            });
            Ok(Box::new(Scripted { name, on_start: on_start.into(), sink, log: Log::default() }))
        };
        let workload = Workload::from_line("ib_send_bw");
        (session.add(name.into(), create).unwrap(), RunSpec { system, role, workload })
    };
    let runs = [
        add("a", Role::Server, System::LINUX_OWN, &[Event::Listening]),
        add("b", Role::Client, System::HERMIT, &[]),
    ];
    let error = session.run(&runs, Duration::MAX, |_, _| Ok(())).unwrap_err();
    assert!(error.to_string().starts_with("b did not boot"), "{error}");
}

#[test]
fn a_death_fails_only_its_group_and_a_load_runs_around_the_others() {
    let log = Log::default();
    let mut session = Session::new(TIMEOUTS);
    let mut group = |is_load, ends: [(&'static str, &[Event]); 2]| {
        let run = |(role, (name, events)): (Role, (_, &[Event]))| {
            let log = log.clone();
            let node = session.add(String::from(name), |sink| {
                Ok(Box::new(Scripted { name, on_start: events.into(), sink, log }))
            });
            (
                node.unwrap(),
                RunSpec {
                    system: System::LINUX_OWN,
                    role,
                    workload: Workload::from_line("ib_send_bw"),
                },
            )
        };
        Group { runs: Role::BOTH.into_iter().zip(ends).map(run).collect(), is_load }
    };
    let groups = [
        group(false, [("a", &[Event::Listening]), ("b", &[Event::Died("killed".into())])]),
        group(false, [("c", &[Event::Listening]), ("d", &[Event::Finished(0)])]),
        group(true, [("e", &[Event::Listening]), ("f", &[Event::Output(" #bytes".into())])]),
    ];
    let outcomes = session.run_groups(&groups, Duration::MAX, |_, _| Ok(())).unwrap();
    assert_eq!(outcomes[0].as_ref().unwrap_err().to_string(), "b died: killed");
    assert!(outcomes[1].as_ref().unwrap()[1].status == Some(0) && outcomes[2].is_ok());
    assert_eq!([0, 1].map(|end| session.death(groups[0].runs[end].0)), [None, Some("killed")]);
    let order =
        "start a, start c, start e, start f, start b, start d, stop a, stop c, stop e, stop f";
    assert_eq!(log.lock().unwrap().join(", "), order);
}

//! Holding a history against the promises. It reports only what no correct broker could have caused.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use super::{
    ACK_DEADLINE, TENANTS,
    history::{Consumption, Delivery, Fate, History, Id, Place},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wrong {
    Lost,
    Duplicated,
    Invented,
    AckCameBack,
    /// One lease went to two workers, or two messages of a key were out at once.
    TwoOut,
    OutOfOrder,
    /// With every fault over, a backlog did not drain.
    Stuck,
    /// A tenant had more leased than `inFlightPerTenant`.
    OverLimit,
    /// Data could be read after it was forgotten.
    NotErased,
    /// A delayed message was appended before its time.
    Early,
    /// A message was handed out after its expiry.
    Expired,
    /// Replicas that have applied the same entries hold different rows.
    Diverged,
    /// A broker or a client panicked, or stopped for a fault that nobody had caused.
    Crashed,
}

pub type Finding = (Wrong, String);

pub fn check(history: &History) -> Vec<Finding> {
    let mut findings = Vec::new();
    check_places(history, &mut findings);
    if let Some(log) = &history.log {
        check_log(history, log, &mut findings);
    }
    for (name, consumption) in &history.subscriptions {
        let before = findings.len();
        check_acks(history, consumption, &mut findings);
        check_leases(consumption, &mut findings);
        if let Some(limit) = consumption.in_flight_per_tenant {
            check_limit(consumption, limit, &mut findings);
        }
        if consumption.ordered {
            check_order(history, consumption, &mut findings);
        }
        findings[before..].iter_mut().for_each(|(_, detail)| detail.insert_str(0, &format!("{name}: ")));
    }
    findings
}

/// Whatever was seen was published, and has one place.
fn check_places(history: &History, findings: &mut Vec<Finding>) {
    let delivered = history.subscriptions.values().flat_map(|consumption| &consumption.deliveries);
    let mut places = HashMap::new();
    for (id, place) in delivered.map(|d| (d.id, d.place)).chain(history.log.iter().flatten().copied()) {
        match id.filter(|id| history.published.get(id).is_some_and(|fate| *fate != Fate::Refused)) {
            None => {
                findings.push((Wrong::Invented, format!("{id:?} at {place:?} was never stored like this")))
            }
            Some(id) => {
                if let Some(other) = places.insert(id, place).filter(|other| *other != place) {
                    findings.push((Wrong::Duplicated, format!("{id} is at {other:?} and at {place:?}")));
                }
            }
        }
    }
}

fn check_log(history: &History, log: &[(Option<Id>, Place)], findings: &mut Vec<Finding>) {
    let (mut held, mut latest) = (HashSet::new(), HashMap::new());
    for id in log.iter().filter_map(|(id, _)| *id) {
        held.insert(id);
        if latest.insert(id.key, id.serial).is_some_and(|before| before > id.serial) {
            findings.push((Wrong::OutOfOrder, format!("{id} is stored behind a later one of its key")));
        }
    }
    let missing = history.confirmed().filter(|id| !held.contains(id));
    findings.extend(missing.map(|id| (Wrong::Lost, format!("{id} is not in the log"))));
}

/// When each message's first ack began to be sent.
fn first_acks(consumption: &Consumption) -> HashMap<Id, Duration> {
    earliest(consumption, |delivery| delivery.settled.filter(|(_, ack)| *ack).map(|(time, _)| time))
}

fn earliest(
    consumption: &Consumption,
    time: impl Fn(&Delivery) -> Option<Duration>,
) -> HashMap<Id, Duration> {
    let mut times = HashMap::new();
    for (id, time) in consumption.deliveries.iter().filter_map(|delivery| delivery.id.zip(time(delivery))) {
        times.entry(id).and_modify(|known: &mut Duration| *known = time.min(*known)).or_insert(time);
    }
    times
}

fn check_acks(history: &History, consumption: &Consumption, findings: &mut Vec<Finding>) {
    let (sent, counted) = (first_acks(consumption), earliest(consumption, |delivery| delivery.acked));
    let missing = history.confirmed().filter(|id| !sent.contains_key(id));
    findings.extend(missing.map(|id| (Wrong::Lost, format!("{id} was never handled"))));
    for delivery in &consumption.deliveries {
        if delivery.id.and_then(|id| counted.get(&id)).is_some_and(|acked| *acked < delivery.asked) {
            findings.push((Wrong::AckCameBack, format!("{delivery:?}")));
        }
    }
}

fn check_leases(consumption: &Consumption, findings: &mut Vec<Finding>) {
    let (mut leases, mut deliveries) = (HashSet::new(), Vec::from_iter(&consumption.deliveries));
    deliveries.sort_by_key(|delivery| delivery.received);
    // For each key, or each message where keys do not count, the lease that surely lasts longest.
    let mut out = HashMap::<Id, (Duration, &Delivery)>::new();
    for delivery in deliveries {
        if !leases.insert((delivery.place, delivery.handout)) {
            findings.push((Wrong::TwoOut, format!("this lease was given out before: {delivery:?}")));
        }
        let until = surely_leased_until(delivery);
        let Some(id) = delivery.id.filter(|_| delivery.received < until) else { continue };
        let held = out
            .entry(if consumption.ordered { Id { serial: 0, ..id } } else { id })
            .or_insert((until, delivery));
        if held.0 > delivery.received && held.1.call != delivery.call {
            findings.push((Wrong::TwoOut, format!("{delivery:?} came during {:?}", held.1)));
        }
        if until > held.0 {
            *held = (until, delivery);
        }
    }
}

/// A lease was granted no sooner than it was asked for.
fn surely_leased_until(delivery: &Delivery) -> Duration {
    (delivery.asked + ACK_DEADLINE).min(delivery.settled.map_or(Duration::MAX, |(time, _)| time))
}

fn check_limit(consumption: &Consumption, limit: u32, findings: &mut Vec<Finding>) {
    let mut deliveries = Vec::from_iter(&consumption.deliveries);
    deliveries.sort_by_key(|delivery| delivery.received);
    let mut leased = HashMap::<u32, Vec<Duration>>::new();
    for (delivery, id) in deliveries.into_iter().filter_map(|delivery| Some((delivery, delivery.id?))) {
        let ends = leased.entry(id.key % TENANTS).or_default();
        ends.push(surely_leased_until(delivery));
        ends.retain(|end| *end > delivery.received);
        if ends.len() > limit as usize {
            findings
                .push((Wrong::OverLimit, format!("its tenant had {} leased with {delivery:?}", ends.len())));
        }
    }
}

/// A message goes out only once the one before it has been acked, or behind it in the same answer.
fn check_order(history: &History, consumption: &Consumption, findings: &mut Vec<Finding>) {
    let acks = first_acks(consumption);
    let delivered = consumption.deliveries.iter().filter_map(|delivery| delivery.id);
    let stored: BTreeMap<_, _> = history.confirmed().chain(delivered).map(|id| (id, ())).collect();
    let mut seen = HashSet::new();
    for (delivery, id) in consumption.deliveries.iter().filter_map(|delivery| Some((delivery, delivery.id?)))
    {
        seen.insert((delivery.call, id));
        if let Some((before, ())) = stored.range(Id { serial: 0, ..id }..id).next_back()
            && acks.get(before).is_none_or(|acked| *acked > delivery.received)
            && !seen.contains(&(delivery.call, *before))
        {
            findings.push((Wrong::OutOfOrder, format!("{delivery:?} came before {before} was acked")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two messages of one key, each handled once: from second 1 to 2, and from 3 to 4.
    fn clean() -> History {
        let id = |serial| Id { key: 1, serial };
        let delivery = |serial: u32| {
            let at = |tenths: u32| Duration::from_millis((2000 * serial + 100 * tenths).into());
            let (settled, acked) = (Some((at(19), true)), Some(at(20)));
            let (place, call) = ((0, serial.into()), serial.into());
            Delivery {
                id: Some(id(serial)),
                place,
                handout: 1,
                call,
                asked: at(10),
                received: at(11),
                settled,
                acked,
            }
        };
        History {
            published: [(id(0), Fate::Confirmed), (id(1), Fate::Confirmed)].into(),
            subscriptions: [(
                "s".into(),
                Consumption {
                    ordered: true,
                    in_flight_per_tenant: None,
                    deliveries: vec![delivery(0), delivery(1)],
                },
            )]
            .into(),
            log: Some(vec![(Some(id(0)), (0, 0)), (Some(id(1)), (0, 1))]),
        }
    }

    fn found(spoil: impl FnOnce(&mut History, &mut Vec<Delivery>)) -> Vec<Wrong> {
        let mut history = clean();
        let mut deliveries = history.subscriptions["s"].deliveries.clone();
        spoil(&mut history, &mut deliveries);
        history.subscriptions.get_mut("s").unwrap().deliveries = deliveries;
        let mut kinds: Vec<_> = check(&history).into_iter().map(|(wrong, _)| wrong).collect();
        kinds.dedup();
        kinds
    }

    #[test]
    fn each_kind_of_fault_is_found_and_a_clean_history_has_none() {
        let later = |d: &Delivery| {
            let time = Duration::from_secs(9);
            Delivery { handout: 2, call: 9, asked: time, received: time, ..d.clone() }
        };
        assert_eq!(found(|_, _| {}), []);
        assert_eq!(found(|h, _| h.log.as_mut().unwrap().truncate(1)), [Wrong::Lost]);
        assert_eq!(found(|_, d| d.truncate(1)), [Wrong::Lost]);
        assert_eq!(found(|_, d| d[1].place = (0, 7)), [Wrong::Duplicated]);
        assert_eq!(found(|h, _| h.log.as_mut().unwrap().push((None, (0, 2)))), [Wrong::Invented]);
        assert_eq!(found(|h, d| _ = h.published.insert(d[1].id.unwrap(), Fate::Refused)), [Wrong::Invented]);
        assert_eq!(found(|_, d| d.push(later(&d[1]))), [Wrong::AckCameBack]);
        assert_eq!(found(|_, d| d.push(Delivery { handout: 2, call: 9, ..d[1].clone() })), [Wrong::TwoOut]);
        let limit = |most| {
            move |h: &mut History, _: &mut _| {
                h.subscriptions.get_mut("s").unwrap().in_flight_per_tenant = Some(most)
            }
        };
        assert_eq!([found(limit(1)), found(limit(0))], [vec![], vec![Wrong::OverLimit]]);
        assert_eq!(found(|h, _| h.log.as_mut().unwrap().reverse()), [Wrong::OutOfOrder]);
        assert_eq!(
            found(
                |_, d| d[0] = Delivery { settled: Some((Duration::MAX, true)), acked: None, ..later(&d[0]) }
            ),
            [Wrong::OutOfOrder]
        );
    }
}

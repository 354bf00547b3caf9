//! One classic group.
//!
//! ```text
//!  Empty ─join─▶ Preparing ─all have joined─▶ Completing ─the leader's sync─▶ Stable
//!                    ▲                             │                            │
//!                    └───────── a member comes, goes or changes ────────────────┘
//! ```
//!
//! No call blocks. A member that has to wait is told so and asks again, which also keeps its session alive.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use bytes::Bytes;
use millrace_api::proto::kafka::{self as proto, Identity, Join, Verdict};
use prost::Message;

const SESSION_MS: RangeInclusive<u32> = 1_000..=30 * 60_000;
/// The wait before a group's first rebalance. Its members often start together, and one rebalance then serves all.
const FIRST_REBALANCE_AFTER: Duration = Duration::from_millis(300);
const MEMBERS: usize = 1024;
/// The bytes counted for the group and for each member, on top of the members' requests and assignments.
const RECORD_BYTES: usize = 512;

type Answer<T> = Result<T, Verdict>;

#[derive(Debug)]
pub struct Group {
    phase: Phase,
    /// When the phase began.
    since: Instant,
    assigns_from: Instant,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
    /// The member ids that have been given out and have yet to join, each with the time at which it lapses.
    invited: BTreeMap<String, Instant>,
    fence: u64,
    /// Until this instant, commits from non-members are refused: a member that a fence dropped may still send one.
    fenced_until: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Empty,
    Preparing,
    Completing,
    Stable,
}

#[derive(Debug)]
struct Member {
    instance: Option<String>,
    join: Join,
    assignment: Bytes,
    /// Whether the member has joined the rebalance that is being prepared.
    has_joined: bool,
    heard: Instant,
}

impl Group {
    pub(super) fn new(assigns_from: Instant, now: Instant) -> Self {
        let (protocol_type, protocol, leader, members, invited) = Default::default();
        Self {
            phase: Phase::Empty,
            since: now,
            assigns_from,
            generation: 0,
            protocol_type,
            protocol,
            leader,
            members,
            invited,
            fence: 0,
            fenced_until: now,
        }
    }

    /// Drops every member if `fence` differs from the last one, as it does after a seek. The members then
    /// join anew, and fetch their offsets again.
    pub fn fence(&mut self, fence: u64, now: Instant) {
        if std::mem::replace(&mut self.fence, fence) != fence {
            let sessions = self.members.values().map(|member| now + millis(member.join.session_timeout_ms));
            self.fenced_until = sessions.fold(self.fenced_until, Instant::max);
            self.drop_members(|_, _| true, now);
        }
    }

    /// Returns the member's id, with which to [`Self::await_join`].
    pub fn join(&mut self, who: &Identity, join: Join, now: Instant) -> Answer<String> {
        if !SESSION_MS.contains(&join.session_timeout_ms) {
            return Err(Verdict::InvalidSessionTimeout);
        }
        let former = match &who.instance {
            Some(instance) if who.id.is_empty() => self.id_of(instance).cloned(),
            _ if who.id.is_empty() || self.invited.contains_key(&who.id) => None,
            _ => Some(self.member(who, now).map(|_| who.id.clone())?),
        };
        let others = || self.members.iter().filter(|(id, _)| Some(*id) != former.as_ref());
        let is_common =
            |protocol: &proto::Protocol| others().all(|(_, other)| other.metadata(&protocol.name).is_some());
        let is_other_type = others().next().is_some() && join.protocol_type != self.protocol_type;
        if join.protocol_type.is_empty() || is_other_type || !join.protocols.iter().any(is_common) {
            return Err(Verdict::InconsistentGroupProtocol);
        }
        self.invited.remove(&who.id);
        if others().count() + self.invited.len() >= MEMBERS {
            return Err(Verdict::GroupMaxSizeReached);
        } else if who.id.is_empty() && who.instance.is_none() && join.confirms_id {
            self.invited.insert(join.new_id, now + millis(join.session_timeout_ms));
            return Err(Verdict::MemberIdRequired);
        }

        let id = if who.id.is_empty() { join.new_id.clone() } else { who.id.clone() };
        let earlier = former.as_ref().and_then(|former| self.members.remove(former));
        let is_replaced = former.is_some() && who.id.is_empty();
        let is_undisturbed = earlier.as_ref().is_some_and(|earlier| match self.phase {
            // A static member that restarts takes over its own assignment.
            Phase::Stable if is_replaced => {
                join.protocols.iter().any(|protocol| protocol.name == self.protocol)
            }
            // The leader joins again when it sees that the partitions have changed.
            Phase::Stable => earlier.join.protocols == join.protocols && id != self.leader,
            Phase::Completing => earlier.join.protocols == join.protocols && !is_replaced,
            Phase::Empty | Phase::Preparing => false,
        });
        if former.is_some_and(|former| former == self.leader) {
            self.leader.clone_from(&id);
        }
        self.protocol_type.clone_from(&join.protocol_type);
        let assignment = earlier.map(|earlier| earlier.assignment).unwrap_or_default();
        self.members.insert(
            id.clone(),
            Member { instance: who.instance.clone(), join, assignment, has_joined: false, heard: now },
        );
        if !is_undisturbed {
            self.prepare(now);
        }
        Ok(id)
    }

    /// The generation that the member has joined, once there is one. Only the leader of a rebalance is told the members.
    pub fn await_join(&mut self, who: &Identity, now: Instant) -> Answer<proto::Group> {
        let is_preparing = self.phase == Phase::Preparing;
        self.member(who, now)?.has_joined = is_preparing;
        self.handle_time(now);
        let mut joined = self.describe(self.phase == Phase::Completing && who.id == self.leader);
        match self.phase {
            Phase::Empty | Phase::Preparing => return Err(Verdict::Waiting),
            // A static leader that has restarted must not assign again.
            Phase::Stable if who.id == self.leader => joined.leader = format!("former-{}", who.id),
            Phase::Completing | Phase::Stable => {}
        }
        Ok(joined)
    }

    /// The member's assignment, once the leader has sent the assignments.
    pub fn sync(
        &mut self,
        who: &Identity,
        generation: i32,
        assignments: &BTreeMap<String, Bytes>,
        now: Instant,
    ) -> Answer<Bytes> {
        self.heartbeat(who, generation, now)?;
        if self.phase == Phase::Completing && who.id == self.leader {
            for (id, member) in &mut self.members {
                // A copy, so that the rest of the request is freed.
                member.assignment =
                    assignments.get(id).map(|own| Bytes::copy_from_slice(own)).unwrap_or_default();
            }
            self.enter(Phase::Stable, now);
        }
        match self.phase {
            Phase::Stable => Ok(self.member(who, now)?.assignment.clone()),
            _ => Err(Verdict::Waiting),
        }
    }

    pub fn heartbeat(&mut self, who: &Identity, generation: i32, now: Instant) -> Answer<()> {
        self.check_generation(who, generation, now)?;
        if self.phase == Phase::Preparing { Err(Verdict::RebalanceInProgress) } else { Ok(()) }
    }

    /// Removes a member. A static member may be named by its instance alone.
    pub fn leave(&mut self, who: &Identity, now: Instant) -> Answer<()> {
        let id = match &who.instance {
            Some(instance) if who.id.is_empty() => {
                self.id_of(instance).cloned().ok_or(Verdict::UnknownMemberId)?
            }
            _ if self.invited.remove(&who.id).is_some() => return Ok(()),
            _ => self.member(who, now).map(|_| who.id.clone())?,
        };
        self.drop_members(|other, _| *other == id, now);
        Ok(())
    }

    /// Fails unless the caller may commit offsets. A non-member may only while the group has no members. A
    /// member may also while a rebalance is being prepared, since that is when it gives up its partitions.
    pub fn check_commit(&mut self, who: &Identity, generation: i32, now: Instant) -> Answer<()> {
        if generation < 0 && who.id.is_empty() && self.members.is_empty() && now >= self.fenced_until {
            return Ok(());
        }
        self.check_generation(who, generation, now)?;
        if self.phase == Phase::Completing { Err(Verdict::RebalanceInProgress) } else { Ok(()) }
    }

    pub fn describe(&self, with_members: bool) -> proto::Group {
        let describe = |(id, member): (&String, &Member)| proto::Member {
            identity: Some(Identity { id: id.clone(), instance: member.instance.clone() }),
            client_id: member.join.client_id.clone(),
            client_host: member.join.client_host.clone(),
            metadata: member.metadata(&self.protocol).cloned().unwrap_or_default(),
            assignment: member.assignment.clone(),
        };
        proto::Group {
            state: ["Empty", "PreparingRebalance", "CompletingRebalance", "Stable"][self.phase as usize]
                .into(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: self.members.iter().filter(|_| with_members).map(describe).collect(),
            ..Default::default()
        }
    }

    /// How long the group has been empty. `None` while it has members, or awaits one.
    pub fn empty_for(&self, now: Instant) -> Option<Duration> {
        (self.phase == Phase::Empty && self.invited.is_empty())
            .then(|| now.saturating_duration_since(self.since))
    }

    /// About how many bytes of memory the group takes.
    pub(super) fn bytes(&self) -> usize {
        let members = self.members.values().map(|member| member.join.encoded_len() + member.assignment.len());
        members.sum::<usize>() + RECORD_BYTES * (1 + self.members.len() + self.invited.len())
    }

    /// Ends the sessions that have run out, and a rebalance that waits for nobody or has waited long enough.
    pub(super) fn handle_time(&mut self, now: Instant) {
        self.invited.retain(|_, lapses| *lapses > now);
        self.drop_members(|_, member| member.heard + millis(member.join.session_timeout_ms) <= now, now);
        let patience = self.members.values().map(|member| millis(member.join.rebalance_timeout_ms)).max();
        let is_overdue = now >= self.since + patience.unwrap_or_default();
        let has_all = self.invited.is_empty() && self.members.values().all(|member| member.has_joined);
        match self.phase {
            Phase::Preparing if now >= self.assigns_from && (has_all || is_overdue) => {
                // A static member keeps its place for as long as its session lasts.
                self.drop_members(|_, member| !member.has_joined && member.instance.is_none(), now);
                self.complete(now);
            }
            Phase::Completing if is_overdue => {
                let leader = self.leader.clone();
                self.drop_members(|id, _| *id == leader, now);
            }
            _ => {}
        }
    }

    fn prepare(&mut self, now: Instant) {
        if self.phase == Phase::Empty {
            self.assigns_from = self.assigns_from.max(now + FIRST_REBALANCE_AFTER);
        }
        if self.phase != Phase::Preparing {
            self.members.values_mut().for_each(|member| member.has_joined = false);
            self.enter(Phase::Preparing, now);
        }
    }

    /// Begins a generation, with the protocol that most members prefer among those that all have.
    fn complete(&mut self, now: Instant) {
        let joined = || self.members.iter().filter(|(_, member)| member.has_joined).map(|(id, _)| id);
        let Some(leader) = joined().find(|id| **id == self.leader).or(joined().next()).cloned() else {
            return;
        };
        let is_common = |name: &&String| self.members.values().all(|member| member.metadata(name).is_some());
        let mut votes = BTreeMap::<_, usize>::new();
        for member in self.members.values() {
            let preferred = member.join.protocols.iter().map(|protocol| &protocol.name).find(is_common);
            preferred.into_iter().for_each(|name| *votes.entry(name).or_default() += 1);
        }
        self.protocol = votes
            .into_iter()
            .max_by_key(|(_, votes)| *votes)
            .map(|(name, _)| name.clone())
            .unwrap_or_default();
        (self.leader, self.generation) = (leader, self.generation.checked_add(1).unwrap_or(1));
        self.members.values_mut().for_each(|member| member.assignment.clear());
        self.enter(Phase::Completing, now);
    }

    fn drop_members(&mut self, is_gone: impl Fn(&String, &Member) -> bool, now: Instant) {
        if self.members.extract_if(.., |id, member| is_gone(id, member)).count() == 0 {
            return;
        } else if !self.members.is_empty() {
            return self.prepare(now);
        }
        self.protocol.clear();
        self.enter(Phase::Empty, now);
    }

    fn enter(&mut self, phase: Phase, now: Instant) {
        (self.phase, self.since) = (phase, now);
    }

    fn check_generation(&mut self, who: &Identity, generation: i32, now: Instant) -> Answer<()> {
        self.member(who, now)?;
        if generation == self.generation { Ok(()) } else { Err(Verdict::IllegalGeneration) }
    }

    /// Looks the member up, and notes that it is alive.
    fn member(&mut self, who: &Identity, now: Instant) -> Answer<&mut Member> {
        if who.instance.as_ref().and_then(|instance| self.id_of(instance)).is_some_and(|id| *id != who.id) {
            return Err(Verdict::FencedInstanceId);
        }
        let member = self.members.get_mut(&who.id).ok_or(Verdict::UnknownMemberId)?;
        member.heard = now;
        Ok(member)
    }

    fn id_of(&self, instance: &str) -> Option<&String> {
        self.members.iter().find(|(_, member)| member.instance.as_deref() == Some(instance)).map(|(id, _)| id)
    }
}

impl Member {
    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.join.protocols.iter().find(|own| own.name == protocol).map(|own| &own.metadata)
    }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

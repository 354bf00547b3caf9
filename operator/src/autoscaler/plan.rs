//! What to do with one workload, given the groups that it works for.

use std::time::{Duration, Instant};

use super::need::Need;

/// What one group asks of its workload.
#[derive(Clone, Debug)]
pub struct ReplicaRequest {
    /// `None` while the brokers cannot tell.
    pub need: Option<Need>,
    pub least: u32,
    pub most: u32,
    pub scale_down_after: Duration,
}

/// The sum of the needs, if that is to replace `current`. Of the time before it was `first_seen` nothing is
/// known, so for one `scaleDownAfter` it falls no further than its bounds require.
pub fn replicas(
    requests: &[ReplicaRequest],
    current: u32,
    first_seen: Instant,
    now: Instant,
) -> Option<Need> {
    let sum = |part: fn(&ReplicaRequest) -> u32| requests.iter().map(part).fold(0, u32::saturating_add);
    let needed = sum(|request| request.need.as_ref().map_or(request.least, |need| need.pods));
    let unsure =
        requests.iter().any(|request| request.need.is_none() || now < first_seen + request.scale_down_after);
    let pods = if unsure { needed.max(current.min(sum(|request| request.most))) } else { needed };
    let why = |request: &ReplicaRequest| {
        request.need.as_ref().map_or("its bounds require it", |need| &need.why).to_owned()
    };
    (pods != current).then(|| Need { pods, why: requests.iter().map(why).collect::<Vec<_>>().join("; and ") })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(needs: &[Option<u32>], current: u32, seconds_known: u64) -> Option<u32> {
        let request = |pods: &Option<u32>| ReplicaRequest {
            need: pods.map(|pods| Need { pods, why: String::new() }),
            least: 1,
            most: 10,
            scale_down_after: Duration::from_secs(120),
        };
        let (requests, start) = (needs.iter().map(request).collect::<Vec<_>>(), Instant::now());
        replicas(&requests, current, start, start + Duration::from_secs(seconds_known)).map(|need| need.pods)
    }

    #[test]
    fn groups_that_share_a_workload_get_the_sum() {
        assert_eq!(plan(&[Some(2), Some(3)], 9, 200), Some(5));
        assert_eq!(plan(&[Some(2), Some(3)], 5, 200), None);
    }

    #[test]
    fn without_word_from_the_brokers_it_holds_within_its_bounds() {
        assert_eq!([0, 7, 12].map(|current| plan(&[None], current, 200)), [Some(1), None, Some(10)]);
        assert_eq!(plan(&[None, Some(8)], 7, 200), Some(9));
    }

    #[test]
    fn an_operator_that_has_just_started_scales_only_up() {
        assert_eq!([plan(&[Some(1)], 7, 5), plan(&[Some(8)], 7, 5)], [None, Some(8)]);
    }
}

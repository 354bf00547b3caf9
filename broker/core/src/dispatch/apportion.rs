//! Sharing one worker's free slots among partitions.

use super::Offer;

/// Shares `slots` in proportion to the offers' weights, up to each offer's ready messages. Remainders are
/// drawn with the random numbers of `chance`, so that the shares are right on average.
pub fn apportion(mut slots: usize, offers: &[Offer], mut chance: impl FnMut() -> u64) -> Vec<usize> {
    let mut shares = vec![0; offers.len()];
    loop {
        let weight =
            |share: usize, offer: &Offer| if share < offer.ready { u128::from(offer.weight) } else { 0 };
        let total: u128 = shares.iter().zip(offers).map(|(share, offer)| weight(*share, offer)).sum();
        if slots == 0 || total == 0 {
            return shares;
        }
        // The slots lie `total` apart on a line, from a random start, and each offer covers a stretch of it.
        let (count, mut covered) = (slots as u128, u128::from(chance()) % total);
        for (share, offer) in shares.iter_mut().zip(offers) {
            let before = covered / total;
            covered += weight(*share, offer) * count;
            let more = ((covered / total - before) as usize).min(offer.ready - *share);
            *share += more;
            slots -= more;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offers(offers: &[(usize, u64)]) -> Vec<Offer> {
        offers.iter().map(|&(ready, weight)| Offer { ready, weight, again_at: None }).collect()
    }

    #[test]
    fn what_one_cannot_fill_goes_to_the_others() {
        assert_eq!(apportion(11, &offers(&[(100, 10), (100, 1)]), || 3), [10, 1]);
        assert_eq!(apportion(11, &offers(&[(2, 10), (0, 0), (100, 1)]), || 3), [2, 0, 9]);
        assert_eq!(apportion(11, &offers(&[(2, 10), (3, 1)]), || 3), [2, 3]);
    }

    #[test]
    fn single_slots_go_in_proportion() {
        let offers = offers(&[(9, 3), (9, 1)]);
        assert_eq!((0..400).map(|chance| apportion(1, &offers, || chance)[0]).sum::<usize>(), 300);
    }
}

//! The order in which a job's stages count as finished. Later stages are planned as each does, so a
//! job that is taken over follows the order that it had.

use mapfold_job::StageId;

pub(super) struct Order {
    /// One for each time that there was a choice.
    choices: Vec<StageId>,
    made: usize,
}

impl Order {
    pub fn new(earlier: Vec<StageId>) -> Self {
        Self { choices: earlier, made: 0 }
    }

    /// Which of the `done` stages is next, if any, and all the choices if this is a new one.
    /// `open` holds those stages and the running ones.
    pub fn next(&mut self, done: &[StageId], open: &[StageId]) -> Option<(StageId, Option<&[StageId]>)> {
        let first = *done.first()?;
        match self.choices.get(self.made) {
            _ if open.len() == 1 => Some((first, None)),
            Some(earlier) if done.contains(earlier) => {
                self.made += 1;
                Some((*earlier, None))
            }
            Some(earlier) if open.contains(earlier) => None,
            // Either there is no more to follow, or an output came out different and so did the plan.
            _ => {
                self.choices.splice(self.made.., [first]);
                self.made += 1;
                Some((first, Some(&self.choices)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Order, StageId};

    #[test]
    fn an_earlier_order_is_followed_while_it_fits() {
        let [a, b, c, gone] = [0, 1, 2, 3].map(StageId);
        let mut order = Order::new(vec![b, gone, a]);
        assert_eq!(order.next(&[a], &[a]), Some((a, None)));
        assert_eq!(order.next(&[a], &[a, b, c]), None);
        assert_eq!(order.next(&[a, b], &[a, b, c]), Some((b, None)));
        assert_eq!(order.next(&[c], &[a, c]), Some((c, Some(&[b, c][..]))));
    }
}

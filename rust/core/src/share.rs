//! How a load is dealt out: over machines, and over servers. Each rule is a function of a number
//! alone, so no machine has to ask another.

use serde::{Deserialize, Serialize};

use crate::random::scramble;

/// One machine's part of a load. Python's `Share` explains it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Share {
    pub machine: i64,
    pub machines: i64,
    pub period: i64,
}

impl Share {
    pub const WHOLE: Self = Self {
        machine: 0,
        machines: 1,
        period: 1,
    };

    /// The number in the whole load of this machine's `own`th conversation, request or stream.
    pub fn number(self, own: i64) -> i64 {
        let in_a_period = (self.period - self.machine + self.machines - 1) / self.machines;
        own / in_a_period * self.period + self.machine + own % in_a_period * self.machines
    }
}

/// Numbers go round the servers in rounds that each start elsewhere. So the servers get equal
/// parts, and none keeps step with a machine or a group of prefixes.
pub fn server_for(number: i64, servers: usize) -> usize {
    let (number, servers) = (number as u64, servers as u64);
    ((number % servers + scramble(number / servers) % servers) % servers) as usize
}

/// Which number picks a conversation's server in a closed loop.
///
/// A stream stays with one server, so that a slow one gathers no more streams than the others. The
/// few streams that do not divide evenly go round them all.
pub fn closed_loop_number(stream: i64, conversation: i64, streams: i64, servers: usize) -> i64 {
    match stream < streams - streams % servers as i64 {
        true => stream,
        false => conversation,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machines_have_every_number_once_between_them() {
        for (machines, period) in [(1, 1), (1, 5), (2, 2), (2, 3), (3, 8), (4, 4)] {
            let numbers_of = |machine| {
                let share = Share {
                    machine,
                    machines,
                    period,
                };
                let numbers = (0..).map(move |own| share.number(own));
                numbers.take_while(|&number| number < 100)
            };
            let mut all: Vec<_> = (0..machines).flat_map(numbers_of).collect();
            all.sort_unstable();
            assert_eq!(all, (0..100).collect::<Vec<_>>(), "{machines} of {period}");
        }
    }

    #[test]
    fn any_first_numbers_are_even_over_the_servers() {
        for servers in 1..8 {
            let mut counts = vec![0; servers];
            for number in 0..200 {
                counts[server_for(number, servers)] += 1;
                let (fewest, most) = (counts.iter().min().unwrap(), counts.iter().max().unwrap());
                assert!(most - fewest <= 1);
            }
            assert_eq!(server_for(0, servers), 0);
        }
    }

    #[test]
    fn one_of_as_many_machines_as_servers_reaches_them_all() {
        let mut counts = [0; 4];
        for number in (0..4000).step_by(4) {
            counts[server_for(number, 4)] += 1;
        }
        assert!(counts.iter().all(|count| (200..300).contains(count)));
    }

    #[test]
    fn only_the_streams_that_are_left_over_change_their_server() {
        let numbers = (0..5).map(|stream| closed_loop_number(stream, 99, 5, 2));
        assert_eq!(numbers.collect::<Vec<_>>(), [0, 1, 2, 3, 99]);
    }
}

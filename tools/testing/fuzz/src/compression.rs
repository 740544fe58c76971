// SPDX-License-Identifier: GPL-2.0

//! Compressed messages.

use proto::compression::{expanded_len, lz77::TABLE_LEN, Algorithms};

const MAX_EXPANDED: usize = 1 << 17;
const ALGORITHMS: [Algorithms; 2] = [algorithms(false), algorithms(true)];

const fn algorithms(chained: bool) -> Algorithms {
    Algorithms {
        lz77: true,
        pattern: chained,
        pattern_first: false,
        chained,
    }
}

fn expand(algorithms: Algorithms, message: &[u8], stale: u8) -> Option<Vec<u8>> {
    let len = expanded_len(message)
        .ok()
        .filter(|&len| len <= MAX_EXPANDED)?;
    let mut output = vec![stale; len];
    algorithms
        .expand(message, &mut output)
        .ok()
        .map(|()| output)
}

fn compress(algorithms: Algorithms, message: &[u8]) -> Option<Vec<u8>> {
    let (mut table, mut output) = (vec![0; TABLE_LEN], vec![0; 2 * message.len() + 100]);
    let len = algorithms.compress(message, message.len().min(8), &mut table, &mut output)?;
    output.truncate(len);
    Some(output)
}

pub fn check(input: &[u8]) {
    for algorithms in ALGORITHMS {
        // What a buffer held before never shows.
        assert_eq!(
            expand(algorithms, input, 0),
            expand(algorithms, input, 0xff)
        );
        let compressed = compress(algorithms, input).unwrap();
        if input.len() <= MAX_EXPANDED {
            assert_eq!(expand(algorithms, &compressed, 0).as_deref(), Some(input));
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let text = [vec![0; 100], b"a rose is a rose".repeat(40), vec![1; 300]].concat();
    let compressed = ALGORITHMS.map(|algorithms| compress(algorithms, &text).unwrap());
    [&compressed[..], &[text]].concat()
}

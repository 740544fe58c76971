// SPDX-License-Identifier: GPL-2.0

//! Compressed messages.

use proto::compression::{expanded_len, lz77::TABLE_LEN, Terms};

const MAX_EXPANDED: usize = 1 << 17;
const TERMS: [Terms; 2] = [terms(false), terms(true)];

const fn terms(chained: bool) -> Terms {
    Terms {
        lz77: true,
        pattern: chained,
        chained,
    }
}

fn expand(terms: Terms, message: &[u8], stale: u8) -> Option<Vec<u8>> {
    let len = expanded_len(message)
        .ok()
        .filter(|&len| len <= MAX_EXPANDED)?;
    let mut output = vec![stale; len];
    terms.expand(message, &mut output).ok().map(|()| output)
}

fn compress(terms: Terms, message: &[u8]) -> Option<Vec<u8>> {
    let (mut table, mut output) = (vec![0; TABLE_LEN], vec![0; 2 * message.len() + 100]);
    let len = terms.compress(message, message.len().min(8), &mut table, &mut output)?;
    output.truncate(len);
    Some(output)
}

pub fn check(input: &[u8]) {
    for terms in TERMS {
        // What a buffer held before never shows.
        assert_eq!(expand(terms, input, 0), expand(terms, input, 0xff));
        let compressed = compress(terms, input).unwrap();
        if input.len() <= MAX_EXPANDED {
            assert_eq!(expand(terms, &compressed, 0).as_deref(), Some(input));
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let text = [vec![0; 100], b"a rose is a rose".repeat(40), vec![1; 300]].concat();
    let compressed = TERMS.map(|terms| compress(terms, &text).unwrap());
    [&compressed[..], &[text]].concat()
}

//! Feeds a parser valid samples with a few edits each. Every crate's tests include it by path.
//!
//! `PROPTEST_CASES=20000 cargo test --workspace fuzz` is a long run, and `PROPTEST_RNG_SEED`
//! varies it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt;
use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

/// Far more than any input here should need.
const MOST_HEAP: usize = 64 << 20;
const LONGEST_INPUT: usize = 100_000;

#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "-0", "-0.0", "1", "-1", "+1", "0.5", "1,234", "1.000", "100", "1023", "1024", "65537",
    "2147483648", "4294967295", "4294967296", "9223372036854775807", "-9223372036854775808",
    "18446744073709551615", "99999999999999999999999999", "1e19", "1e308", "1e999", "1e-9",
    "5e-324", "NaN", "inf", "-inf", "0x1", "0xffffffff", "0-1023", "0-99999999999", "9-1", "٣", "",
];
#[rustfmt::skip]
const WORDS: &[&[u8]] = &[
    b"\0", b"\n", b"\r", b"\r\n", b"\n ", b"\t", b" ", b"\"", b"'", b" \" a\"", b"'\t", b"\\", b",",
    b";", b"|", b":", b"=", b"#", b"^", b"-", b"/", b"/../", b"$", b"${", b"$a", b"&a ", b"*a", b"[",
    b"]", b"{", b"}", b"{\"a\":", b"<a>", b"</a>", b"<!--", b"null", b"none", b"true", b"[]", b"{}",
    b"\x1b[2J", b"\xff", b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", b"\xc3", "é".as_bytes(),
    "İ".as_bytes(), "🙂".as_bytes(), "\u{a0}".as_bytes(), "\u{feff}".as_bytes(),
    b"9999-12-31T23:59:60Z",
];

type Edit = (u8, [Index; 3]);

/// Where the words that `start` allows lie, or the very start if there is none.
fn words(input: &[u8], start: fn(&u8) -> bool) -> Vec<Range<usize>> {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"._".contains(byte);
    let (mut found, mut at) = (Vec::new(), 0);
    for run in input.chunk_by(|a, b| is_part(a) && is_part(b)) {
        found.extend(start(&run[0]).then_some(at..at + run.len()));
        at += run.len();
    }
    found.extend(found.is_empty().then_some(0..0));
    found
}

fn apply(input: &mut Vec<u8>, (kind, [a, b, c]): Edit) {
    let at = a.index(input.len() + 1);
    let span = |from: usize| from..(from + 1 + c.index(80)).min(input.len());
    let word = |which: Index| which.get(&words(input, u8::is_ascii_alphabetic)).clone();
    let (place, new) = match kind {
        0 => (at..input.len(), Vec::new()),
        1 => (span(at), Vec::new()),
        2 => (at..at, input[span(b.index(input.len() + 1))].to_vec()),
        3 => (at..at, input[span(at)].repeat(300)),
        4 => (at..(at + 1).min(input.len()), vec![b.index(256) as u8]),
        5 => (at..at, b.get(WORDS).repeat(5000)),
        6 | 7 => (at..at, b.get(WORDS).to_vec()),
        8 => (word(a), b.get(WORDS).to_vec()),
        9 => (word(a), input[word(b)].to_vec()),
        _ => (a.get(&words(input, u8::is_ascii_digit)).clone(), b.get(NUMBERS).as_bytes().to_vec()),
    };
    input.splice(place, new);
    input.truncate(LONGEST_INPUT);
}

struct Input(Vec<u8>);

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}

/// `check` makes its assertions, and says whether the parser took the input. It must take each
/// sample as it is, or the edits would prove nothing.
pub fn bytes(samples: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) -> bool) {
    let samples: Vec<Vec<u8>> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    for sample in &samples {
        assert!(check(sample), "the sample is refused: {}", sample.escape_ascii());
    }
    let edits = prop::collection::vec((0..16_u8, any::<[Index; 3]>()), 1..4);
    let inputs = (prop::sample::select(samples), edits).prop_map(|(mut input, edits)| {
        edits.into_iter().for_each(|edit| apply(&mut input, edit));
        Input(input)
    });
    let mut config =
        ProptestConfig { failure_persistence: None, max_shrink_iters: 200, ..Default::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let outcome = TestRunner::new(config).run(&inputs, |Input(input)| {
        HEAP.set((0, 0));
        check(&input);
        let (_, most) = HEAP.get();
        prop_assert!(most <= MOST_HEAP, "it took {most} bytes");
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Like [`bytes`], for a parser of text.
pub fn text(samples: &[impl AsRef<[u8]>], check: impl Fn(&str) -> bool) {
    bytes(samples, |input| check(&String::from_utf8_lossy(input)));
}

thread_local! {
    /// The bytes that this thread has taken and not given back, and the most that they came to.
    static HEAP: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

#[global_allocator]
static COUNTED: Counted = Counted;

struct Counted;

// SAFETY: each call goes to the system's allocator as it came, and counting allocates nothing.
#[expect(unsafe_code, reason = "only an allocator sees what a parser allocates")]
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (now, most) = HEAP.get();
        let now = now.saturating_add(layout.size());
        HEAP.set((now, most.max(now)));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (now, most) = HEAP.get();
        HEAP.set((now.saturating_sub(layout.size()), most));
        unsafe { System.dealloc(block, layout) }
    }
}

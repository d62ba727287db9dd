//! The records that buffered `printf` writes, and the formats that the metadata has for them.
//!
//! | | A format in the metadata | A record |
//! |---|---|---|
//! | OpenCL | `ID:COUNT:SIZE:...:FORMAT`, with escapes | the id, then arguments of those sizes |
//! | HIP's `-mprintf-kind=buffered` | `0:0:HASH,FORMAT` | size and flags, the hash or the format, then arguments as for a hostcall |

use super::format::{Arguments, Words, format, little_endian, until_nul};
use super::output::Stream;
use super::readings;
use std::collections::HashMap;
use std::{iter, slice};

/// How each of HIP's formats starts.
const HIP_ID: &[u8] = b"0:0:";
/// The flag of a HIP record that has a hash in place of its format.
const HASHED: u32 = 2;
/// A HIP record holds its strings, so its size has no bound. Few are as large as this.
const LARGE_HIP_RECORD: usize = 64 << 10;

/// A code object's formats. Those that are malformed are left out.
pub(super) enum Formats {
    OpenCl(HashMap<u32, Signature>),
    Hip(HashMap<u64, Vec<u8>>),
}

pub(super) struct Signature {
    sizes: Vec<usize>,
    format: Vec<u8>,
}

/// A decoded record.
pub(super) struct Printed {
    pub(super) stream: Stream,
    pub(super) text: Vec<u8>,
    /// Whether the kernel had written all that the text was made from.
    pub(super) is_whole: bool,
    /// Whether the record can be read in another way too.
    pub(super) is_doubtful: bool,
}

impl Formats {
    pub(super) fn parse(formats: &[Vec<u8>]) -> Self {
        let hip = formats.iter().filter_map(|format| {
            let mut parts = format.strip_prefix(HIP_ID)?.splitn(2, |&byte| byte == b',');
            let hash = u64::from_str_radix(str::from_utf8(parts.next()?).ok()?, 16).ok()?;
            Some((hash, parts.next()?.to_vec()))
        });
        match hip.collect::<HashMap<_, _>>() {
            hip if hip.is_empty() => Self::OpenCl(
                formats
                    .iter()
                    .filter_map(|it| Signature::parse(it))
                    .collect(),
            ),
            hip => Self::Hip(hip),
        }
    }

    /// Whether the first word of a record would not tell which of `formats` it has. Each source file
    /// numbers its own from 1, and a kernel may call into any file that it is linked with.
    pub(super) fn collide(formats: &[Vec<u8>]) -> bool {
        let mut seen = HashMap::new();
        let (hip, open_cl): (Vec<_>, Vec<_>) =
            formats.iter().partition(|it| it.starts_with(HIP_ID));
        let is_taken = |&format: &&Vec<u8>| {
            let id = format
                .split(|&byte| byte == b':')
                .next()
                .map(<[u8]>::to_vec);
            !hip.is_empty() || *seen.entry(id).or_insert_with(|| format.clone()) != *format
        };
        open_cl.iter().any(is_taken)
    }

    /// A buffer with less room than this may have turned a record away.
    pub(super) fn largest_record(&self) -> usize {
        match self {
            Self::OpenCl(signatures) => signatures
                .values()
                .map(Signature::record_size)
                .max()
                .unwrap_or(0),
            Self::Hip(_) => LARGE_HIP_RECORD,
        }
    }

    /// The bytes in the record that starts with the word `first`, if one can.
    pub(super) fn record_size(&self, first: u32) -> Option<usize> {
        let size = match self {
            Self::OpenCl(signatures) => signatures.get(&first)?.record_size(),
            Self::Hip(_) => first as usize >> 2,
        };
        (size > 0 && size.is_multiple_of(4)).then_some(size)
    }

    /// Decodes a record, in which a word equal to `blank` has not been written. `is_settled` says that
    /// its wave has had time to finish it.
    pub(super) fn print(&self, record: &[u32], blank: u32, is_settled: bool) -> Option<Printed> {
        let (&first, rest) = record.split_first()?;
        let bytes = bytemuck::cast_slice(rest);
        match self {
            Self::OpenCl(signatures) => {
                let Signature { sizes, format } = signatures.get(&first)?;
                let reading = readings::find(format, sizes, bytes, blank).unwrap_or_default();
                let fields = Fields {
                    bytes,
                    sizes: sizes.iter().enumerate(),
                    short: &reading.short,
                };
                let mut printed = Watched::new(fields, blank).print(Stream::Standard, format);
                // Until then, the blank words at the end may yet be written.
                printed.is_whole &= is_settled || reading.short.is_empty();
                printed.is_doubtful = reading.has_rival;
                Some(printed)
            }
            Self::Hip(formats) => {
                let mut words = Watched::new(Words(bytes), blank);
                let format = match first & HASHED {
                    0 => words.string()?.to_vec(),
                    _ => formats.get(&little_endian(words.numbers(1)?))?.clone(),
                };
                Some(words.print(Stream::of(first.into()), &format))
            }
        }
    }
}

impl Signature {
    fn parse(mut rest: &[u8]) -> Option<(u32, Self)> {
        let mut number = || {
            let colon = rest.iter().position(|&byte| byte == b':')?;
            let number = str::from_utf8(&rest[..colon]).ok()?.parse::<u32>().ok()?;
            rest = &rest[colon + 1..];
            Some(number)
        };
        let (id, count) = (number()?, number()?);
        // The count includes any arguments beyond the format's conversions, which have no size here
        // and no room in the record.
        let sizes = (0..count).map_while(|_| Some(number()? as usize));
        let (sizes, format) = (sizes.collect(), unescape(rest));
        Some((id, Self { sizes, format }))
    }

    fn record_size(&self) -> usize {
        size_of::<u32>() + self.sizes.iter().sum::<usize>()
    }
}

/// Undoes the compiler's escapes. It has none for a backslash.
fn unescape(mut rest: &[u8]) -> Vec<u8> {
    const ESCAPES: [(&[u8], u8); 7] = [
        (br"\a", 7),
        (br"\b", 8),
        (br"\f", 12),
        (br"\n", b'\n'),
        (br"\r", b'\r'),
        (br"\v", 11),
        (br"\72", b':'),
    ];
    let mut plain = Vec::new();
    while let [first, ..] = rest {
        let escape = ESCAPES.iter().find(|(escape, _)| rest.starts_with(escape));
        let (length, byte) = escape.map_or((1, *first), |(escape, byte)| (escape.len(), *byte));
        plain.push(byte);
        rest = &rest[length..];
    }
    plain
}

/// The arguments of an OpenCL record.
struct Fields<'a> {
    bytes: &'a [u8],
    sizes: iter::Enumerate<slice::Iter<'a, usize>>,
    /// The positions of the strings that take a word less than their size.
    short: &'a [usize],
}

impl<'a> Fields<'a> {
    fn take(&mut self) -> Option<&'a [u8]> {
        let (position, size) = self.sizes.next()?;
        let unused = size_of::<u32>() * usize::from(self.short.contains(&position));
        self.bytes.split_off(..size - unused)
    }
}

impl Arguments for Fields<'_> {
    fn numbers(&mut self, count: usize) -> Option<&[u8]> {
        let field = self.take()?;
        // A vector of three takes the room of four.
        Some(&field[..field.len() / count.next_power_of_two() * count])
    }

    fn string(&mut self) -> Option<&[u8]> {
        self.take().map(until_nul)
    }
}

/// Notices an argument that has not been written yet. Padding never is, so only what is used counts.
struct Watched<A> {
    arguments: A,
    blank: [u8; 4],
    is_whole: bool,
}

impl<A: Arguments> Watched<A> {
    fn new(arguments: A, blank: u32) -> Self {
        Self {
            arguments,
            blank: blank.to_le_bytes(),
            is_whole: true,
        }
    }

    fn print(&mut self, stream: Stream, pattern: &[u8]) -> Printed {
        let text = format(pattern, self);
        Printed {
            stream,
            text,
            is_whole: self.is_whole,
            is_doubtful: false,
        }
    }
}

impl<A: Arguments> Arguments for Watched<A> {
    fn numbers(&mut self, count: usize) -> Option<&[u8]> {
        let bytes = self.arguments.numbers(count)?;
        self.is_whole &= !bytes.as_chunks().0.contains(&self.blank);
        Some(bytes)
    }

    fn string(&mut self) -> Option<&[u8]> {
        let bytes = self.arguments.string()?;
        self.is_whole &= !bytes.as_chunks().0.contains(&self.blank);
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLANK: u32 = 0x8182_8384;

    fn printed(format: &str, record: &[u32]) -> Option<(String, bool)> {
        let formats = Formats::parse(&[format.into()]);
        assert_eq!(formats.record_size(record[0])?, size_of_val(record));
        let Printed { text, is_whole, .. } = formats.print(record, BLANK, true)?;
        Some((String::from_utf8_lossy(&text).into(), is_whole))
    }

    #[test]
    fn a_record_is_whole_once_all_but_its_padding_is_written() {
        let (format, word) = (r"7:2:16:4:%v3hld\72 %s\n", u32::from_le_bytes(*b"abc\0"));
        let whole = printed(format, &[7, 1, 2, 3, BLANK, word]);
        assert_eq!(whole, Some(("1,2,3: abc\n".into(), true)));
        assert!(!printed(format, &[7, 1, BLANK, 3, BLANK, word]).unwrap().1);
        assert!(!printed(format, &[7, 1, 2, 3, BLANK, BLANK]).unwrap().1);

        let hip = |argument| printed("0:0:1f,a, %d", &[20 << 2 | HASHED, 0x1F, 0, argument, 0]);
        assert_eq!(hip(5), Some(("a, 5".into(), true)));
        assert!(!hip(BLANK).unwrap().1);
    }

    /// Every mix of lengths, around numbers that look like text and like its end, laid out as LLVM does.
    #[test]
    fn strings_with_and_without_terminators_are_told_apart() {
        for case in 0..9 * 9 * 9 * 4 {
            let number = [0, 100, 0x41_4243, 0x4142_4344_u32][case % 4];
            let strings = [4, 36, 324].map(|step| &"abcdefgh"[..case / step % 9]);
            let (mut sizes, mut record, mut expected) = (String::new(), vec![1], String::new());
            for string in strings {
                let size = (string.len() + 1).next_multiple_of(4);
                sizes += &format!("{size}:4:");
                expected += &format!("{string}={number} ");
                let word = |text| little_endian(text) as u32;
                record.extend(string.as_bytes().chunks(4).map(word));
                record.extend(string.is_empty().then_some(0xFFFF_FF00));
                record.push(number);
            }
            let formats = Formats::parse(&[format!("1:6:{sizes}%s=%d %s=%d %s=%d ").into()]);
            record.resize(formats.record_size(1).unwrap() / 4, BLANK);
            let printed = formats.print(&record, BLANK, true).unwrap();
            assert_eq!(String::from_utf8_lossy(&printed.text), expected);
            assert!(printed.is_whole && !printed.is_doubtful, "{expected}");
        }
    }

    #[test]
    fn a_vectors_padding_is_not_taken_for_a_missing_terminator() {
        let [axis, e] = [*b"axis", *b"e\0\0\0"].map(u32::from_le_bytes);
        let text = |record: &[u32]| printed("1:2:8:16:%s %v3hld", record).unwrap();
        let short = text(&[1, axis, e, 2, 3, BLANK, BLANK]);
        assert_eq!(short, ("axis 101,2,3".into(), true));
        let full = text(&[1, axis, e, 2, 3, 4, BLANK]);
        assert_eq!(full, ("axise 2,3,4".into(), true));

        // Here the padding is half a word, and the last word may be a value that looks blank.
        let formats = Formats::parse(&["1:2:8:8:%s %v3hd".into()]);
        let record = [1, axis, e, BLANK & !0xFFFF | 3, BLANK];
        let printed = formats.print(&record, BLANK, true).unwrap();
        assert!(printed.text == b"axis 101,0,3" && printed.is_doubtful);
        assert!(!formats.print(&record, BLANK, false).unwrap().is_whole);
    }

    #[test]
    fn formats_collide_if_one_id_means_two_things() {
        for (formats, collide) in [
            (["1:0:a", "2:0:b"], false),
            (["1:0:a", "1:0:a"], false),
            (["0:0:1f,a", "0:0:2e,b"], false),
            (["1:0:a", "1:0:b"], true),
            (["1:0:a", "0:0:2e,b"], true),
        ] {
            assert_eq!(
                Formats::collide(&formats.map(Vec::from)),
                collide,
                "{formats:?}"
            );
        }
    }

    #[test]
    fn surplus_arguments_take_no_room() {
        for format in ["1:3:4:%d", "1:4000000000:4:%d"] {
            assert_eq!(printed(format, &[1, 7]), Some(("7".into(), true)));
        }
    }

    #[test]
    fn a_malformed_format_has_no_records() {
        for format in ["", "1", "1:x:", "1:1:3:%d", "2:0:"] {
            assert_eq!(printed(format, &[1]), None, "{format}");
        }
        assert_eq!(printed("1:1:0:%d %s", &[1]), Some(("%d %s".into(), true)));
    }
}

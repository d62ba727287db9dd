//! C's `printf` formats, with OpenCL's vectors.
//!
//! A format comes from the kernel, so it is never given to the C library. Each conversion is parsed
//! here, and only a specification built from the parsed parts reaches `snprintf`, with one value.

use std::ffi::c_int;

/// The most text that one call may produce. What follows is replaced by [`CUT`].
pub(super) const MAX_TEXT: usize = 1 << 20;
pub(super) const CUT: &[u8] = b"\n[aql: this printf was cut at 1 MiB]\n";

/// The values that follow a format.
pub(super) trait Arguments {
    /// The bytes of the next number, or of the next vector's `count` elements.
    fn numbers(&mut self, count: usize) -> Option<&[u8]>;

    /// The next string, without its terminator.
    fn string(&mut self) -> Option<&[u8]>;
}

/// Arguments as HIP lays them out: eight bytes for a number, and strings padded to a multiple of that.
pub(super) struct Words<'a>(pub(super) &'a [u8]);

impl<'a> Words<'a> {
    pub(super) fn take_string(&mut self) -> Option<&'a [u8]> {
        let rest = Some(self.0).filter(|rest| !rest.is_empty())?;
        let string = until_nul(rest);
        let padded = (string.len() + 1).next_multiple_of(8);
        self.0 = rest.get(padded..).unwrap_or_default();
        Some(string)
    }
}

impl Arguments for Words<'_> {
    fn numbers(&mut self, count: usize) -> Option<&[u8]> {
        // HIP has no vectors.
        self.0.split_off(..8).filter(|_| count == 1)
    }

    fn string(&mut self) -> Option<&[u8]> {
        self.take_string()
    }
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// What `printf` prints. A conversion that is malformed, or has no argument, is copied as it stands.
pub(super) fn format(mut rest: &[u8], arguments: &mut dyn Arguments) -> Vec<u8> {
    let mut text = Vec::new();
    while let Some((&byte, after)) = rest.split_first()
        && text.len() <= MAX_TEXT
    {
        let whole = std::mem::replace(&mut rest, after);
        let printed = byte == b'%'
            && Conversion::parse(&mut rest, arguments)
                .and_then(|conversion| conversion.print(arguments, &mut text))
                .is_some();
        if !printed {
            text.extend(&whole[..whole.len() - rest.len()]);
        }
    }
    if text.len() > MAX_TEXT {
        text.truncate(MAX_TEXT);
        text.extend(CUT);
    }
    text
}

/// One `%[flags][width][.precision][vN][length]letter`.
struct Conversion {
    /// Some of `-+ #0`.
    flags: Vec<u8>,
    /// Negative to align left.
    width: c_int,
    /// Negative if there is none.
    precision: c_int,
    /// The elements of a vector, or 1.
    count: usize,
    /// The size of an integer in bits, if the length says.
    bits: Option<u32>,
    letter: u8,
}

impl Conversion {
    /// Takes what follows a `%` off the front of `rest`, and any `*` from `arguments`.
    fn parse(rest: &mut &[u8], arguments: &mut dyn Arguments) -> Option<Self> {
        let given = take_while(rest, |byte| b"-+ #0".contains(&byte));
        let flags = b"-+ #0".iter().filter(|flag| given.contains(flag));
        let mut amount = |rest: &mut &[u8]| {
            let amount = match take(rest, b"*") {
                true => (little_endian(arguments.numbers(1)?) as i32).into(),
                false => take_number(rest),
            };
            // One more than fits, so that the text is seen to be cut.
            let most = MAX_TEXT as i64 + 1;
            Some(amount.clamp(-most, most) as c_int)
        };
        let width = amount(rest)?;
        let precision = if take(rest, b".") { amount(rest)? } else { -1 };
        let count = match take(rest, b"v").then(|| take_number(rest)) {
            None => 1,
            Some(count @ (2 | 3 | 4 | 8 | 16)) => count as usize,
            Some(_) => return None,
        };
        let bits = match take_while(rest, |byte| b"hljztL".contains(&byte)) {
            b"" => None,
            b"hh" => Some(8),
            b"h" => Some(16),
            b"hl" => Some(32),
            b"l" | b"ll" | b"j" | b"z" | b"t" | b"L" => Some(64),
            _ => return None,
        };
        Some(Self {
            flags: flags.copied().collect(),
            width,
            precision,
            count,
            bits,
            letter: *rest.split_off_first()?,
        })
    }

    fn print(&self, arguments: &mut dyn Arguments, text: &mut Vec<u8>) -> Option<()> {
        match self.letter {
            b'%' => text.push(b'%'),
            b's' => {
                let string = arguments.string()?;
                let shown = string.get(..self.precision as usize).unwrap_or(string);
                self.pad(shown, text);
            }
            b'c' => self.pad(arguments.numbers(1)?.get(..1)?, text),
            b'p' => match little_endian(arguments.numbers(1)?) {
                0 => self.pad(b"(nil)", text),
                address => self.pad(format!("{address:#x}").as_bytes(), text),
            },
            // `%n` would write through a pointer that the kernel chose, so it is skipped.
            b'n' => drop(arguments.numbers(1)?),
            letter if b"diouxXaAeEfFgG".contains(&letter) => {
                let bytes = arguments.numbers(self.count)?;
                let size =
                    Some(bytes.len() / self.count).filter(|size| [1, 2, 4, 8].contains(size))?;
                for (place, element) in bytes.chunks_exact(size).enumerate() {
                    text.extend((place > 0).then_some(b','));
                    self.print_number(element, text);
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn pad(&self, shown: &[u8], text: &mut Vec<u8>) {
        let spaces = (self.width.unsigned_abs() as usize).saturating_sub(shown.len());
        let left = self.width < 0 || self.flags.contains(&b'-');
        let (before, after) = if left { (0, spaces) } else { (spaces, 0) };
        text.resize(text.len() + before, b' ');
        text.extend(shown);
        text.resize(text.len() + after, b' ');
    }

    /// `bytes` are at most eight, and the letter is that of an integer or a real number.
    fn print_number(&self, bytes: &[u8], text: &mut Vec<u8>) {
        let is_integer = b"diouxX".contains(&self.letter);
        let length: &[u8] = if is_integer { b"ll" } else { b"" };
        let specification = [b"%", &self.flags[..], b"*.*", length, &[self.letter, 0]].concat();

        let (raw, stored) = (little_endian(bytes), 8 * bytes.len() as u32);
        let unstated = if self.count == 1 { 32 } else { stored };
        let unused = 64 - self.bits.unwrap_or(unstated).min(stored);
        let integer = match self.letter {
            b'd' | b'i' => (raw << unused) as i64 >> unused,
            _ => (raw << unused >> unused) as i64,
        };
        let real = match stored {
            64 => f64::from_bits(raw),
            32 => f32::from_bits(raw as u32).into(),
            _ => from_half(raw as u16),
        };

        // The largest double has 309 digits before its point.
        let room = self.width.abs().max(self.precision + 320) as usize + 1;
        let start = text.len();
        text.resize(start + room, 0);
        let (to, specification) = (
            text[start..].as_mut_ptr().cast(),
            specification.as_ptr().cast(),
        );
        let Self {
            width, precision, ..
        } = *self;
        // SAFETY: `to` has `room` bytes. The specification ends in a zero, and takes two `int`s and
        // then a `long long` or a `double`, as is passed.
        let written = unsafe {
            match is_integer {
                true => libc::snprintf(to, room, specification, width, precision, integer),
                false => libc::snprintf(to, room, specification, width, precision, real),
            }
        };
        text.truncate(start + (written.max(0) as usize).min(room - 1));
    }
}

fn take(rest: &mut &[u8], prefix: &[u8]) -> bool {
    rest.strip_prefix(prefix)
        .map(|after| *rest = after)
        .is_some()
}

fn take_while<'a>(rest: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    let length = rest.iter().take_while(|&&byte| wanted(byte)).count();
    rest.split_off(..length).unwrap_or_default()
}

/// No digits are 0, and too many are the largest number.
fn take_number(rest: &mut &[u8]) -> i64 {
    let digits = take_while(rest, |byte| byte.is_ascii_digit()).iter();
    digits.fold(0, |number, digit| {
        (number.saturating_mul(10)).saturating_add((digit - b'0').into())
    })
}

/// The integer in the first eight bytes, or in all if there are fewer.
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    (bytes.iter()).rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn from_half(bits: u16) -> f64 {
    let size = match (i32::from(bits >> 10 & 0x1F), f64::from(bits & 0x3FF)) {
        (0, fraction) => fraction * 2f64.powi(-24),
        (0x1F, 0.0) => f64::INFINITY,
        (0x1F, _) => f64::NAN,
        (exponent, fraction) => (1024.0 + fraction) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(pattern: &str, words: &[u64]) -> String {
        let mut words = Words(bytemuck::cast_slice(words));
        String::from_utf8_lossy(&format(pattern.as_bytes(), &mut words)).into_owned()
    }

    /// One vector.
    struct Vector<'a>(&'a [u8]);

    impl Arguments for Vector<'_> {
        fn numbers(&mut self, _: usize) -> Option<&[u8]> {
            Some(self.0)
        }

        fn string(&mut self) -> Option<&[u8]> {
            None
        }
    }

    #[test]
    fn conversions_are_those_of_c() {
        let (minus_five, word) = (u64::from(-5i32 as u32), u64::from_le_bytes(*b"a word\0\0"));
        let eight = u64::from_le_bytes(*b"12345678");
        for (pattern, words, expected) in [
            (
                "%d %u %ld",
                &[minus_five; 3][..],
                "-5 4294967291 4294967291",
            ),
            (
                "%hhd %hu %#llx %zu",
                &[0x1FF, 0x1_0002, !0, 7],
                "-1 2 0xffffffffffffffff 7",
            ),
            (
                "[%+05d] [%-4o] [% .3i]",
                &[42, 8, 1],
                "[+0042] [10  ] [ 001]",
            ),
            (
                "[%*d] [%.*f]",
                &[minus_five, 1, 1, 2.25f64.to_bits()],
                "[1    ] [2.2]",
            ),
            (
                "%e %G %a %lf",
                &[1e10f64.to_bits(); 4],
                "1.000000e+10 1E+10 0x1.2a05f2p+33 10000000000.000000",
            ),
            (
                "%f %F",
                &[f64::NEG_INFINITY.to_bits(), f64::NAN.to_bits()],
                "-inf NAN",
            ),
            (
                "[%8s] [%-3.1s] [%s] %d",
                &[word, word, eight, 0, 9],
                "[  a word] [a  ] [12345678] 9",
            ),
            (
                "%c%2c 100%% %p %p",
                &[65, 66, 0, 4096],
                "A B 100% (nil) 0x1000",
            ),
        ] {
            assert_eq!(printed(pattern, words), expected);
        }
        assert_eq!(printed("%f", &[f64::MIN.to_bits()]).len(), 317);
    }

    #[test]
    fn vectors_are_those_of_opencl() {
        let halves = [0x3E00u16, 0x8001, 0x7C00];
        for (pattern, bytes, expected) in [
            ("%v4hhd", &[1u8, 255, 3, 4][..], "1,-1,3,4"),
            ("%#v2hhx", bytemuck::cast_slice(&[-1i32, 16]), "0xff,0x10"),
            (
                "%v2ld",
                bytemuck::cast_slice(&[-1i64 << 40, 2]),
                "-1099511627776,2",
            ),
            (
                "%4.1v2hlf",
                bytemuck::cast_slice(&[1.5f32, -2.0]),
                " 1.5,-2.0",
            ),
            (
                "%v3hg",
                bytemuck::cast_slice(&halves),
                "1.5,-5.96046e-08,inf",
            ),
        ] {
            assert_eq!(
                format(pattern.as_bytes(), &mut Vector(bytes)),
                expected.as_bytes()
            );
        }
    }

    #[test]
    fn what_is_wrong_is_shown_as_it_stands() {
        for pattern in [
            "%", "50%!", "%1$s", "%v5d", "%v2d", "%hhhd", "%m", "%.", "%'d", "%*",
        ] {
            assert_eq!(printed(pattern, &[1]), pattern);
        }
        assert_eq!(printed("%d %d %s", &[1]), "1 %d %s");
        assert_eq!(printed("a%nb %d", &[16, 2]), "ab 2");
        assert_eq!(
            printed("%s", &[u64::from_le_bytes(*b"unending")]),
            "unending"
        );
    }

    #[test]
    fn endless_text_is_cut_and_says_so() {
        let widest = u64::from(i32::MIN as u32);
        for pattern in [
            "%99999999999999999999999d",
            "%.2000000000f",
            "%*s",
            "%*d",
            "%900000d",
        ] {
            let text = printed(&pattern.repeat(1000), &[widest; 2000]);
            assert_eq!(text.as_bytes().get(MAX_TEXT..), Some(CUT), "{pattern}");
        }
    }

    #[test]
    fn no_short_format_panics() {
        const PARTS: &[u8] = b"%*.-09vhls2cfdnp\xff";
        for mut number in 0..PARTS.len().pow(4) {
            let mut pattern = vec![b'%'];
            for _ in 0..4 {
                pattern.push(PARTS[number % PARTS.len()]);
                number /= PARTS.len();
            }
            for bytes in [
                &[][..],
                &[3],
                &[3, 0, 0],
                &[3, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1],
            ] {
                assert!(format(&pattern, &mut Vector(bytes)).len() < MAX_TEXT);
            }
        }
    }
}

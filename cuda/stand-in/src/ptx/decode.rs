//! What each opcode does.

use super::code::{Arithmetic, Direction, Exchange, LOCAL, Operation, PARAMETERS, SHARED, Type};
use half::f16;
use std::cmp::Ordering;

/// The operation of an opcode such as `mul.wide.u32`, and the types of its result and sources.
pub(super) fn decode(opcode: &str) -> (Operation, Type, Type) {
    let parts: Vec<_> = opcode.split(['.', ':']).collect();
    let mut types = parts[1..].iter().filter_map(|part| Type::named(part));
    let mut to = types.next().or(Type::named("b64")).unwrap();
    let from = types.next().unwrap_or(to);
    if parts.contains(&"wide") {
        to.bits *= 2;
    }
    let operation = operation(&parts, to, from);
    if matches!(parts[0], "setp" | "popc" | "clz") {
        to = Type::named("u32").unwrap();
    }
    let unknown = || Operation::Unknown(opcode.into());
    (operation.unwrap_or_else(unknown), to, from)
}

fn operation(parts: &[&str], to: Type, from: Type) -> Option<Operation> {
    let has = |part| parts.contains(&part);
    let spaces = [("shared", SHARED), ("local", LOCAL), ("param", PARAMETERS)];
    let space = spaces.iter().find(|(name, _)| has(name));
    let space = space.map_or(0, |&(_, start)| start);
    Some(match parts {
        ["mov", ..] => Operation::Move,
        ["cvta", "to", ..] => Operation::Rebase(space.wrapping_neg()),
        ["cvta", ..] => Operation::Rebase(space),
        ["ld", ..] => Operation::Load(space),
        ["st", ..] => Operation::Store(space),
        ["atom" | "red", ..] if !to.float => {
            Operation::Atomic(space, parts.iter().find_map(|part| integer(part))?)
        }
        ["bra", ..] => Operation::Branch,
        ["bar", "warp", "sync"] => Operation::Warp(Exchange::Nothing),
        ["bar" | "barrier", "red", "and", ..] => Operation::Vote,
        ["bar" | "barrier", ..] if !has("red") && !has("cluster") => {
            Operation::Barrier { waits: has("sync") }
        }
        ["vote", "sync", "ballot", _] => Operation::Warp(Exchange::Ballot),
        ["vote", "sync", "any", _] => Operation::Warp(Exchange::Any),
        ["vote", "sync", "all", _] => Operation::Warp(Exchange::All),
        ["shfl", "sync", direction, _] => Operation::Warp(Exchange::Shuffle(match *direction {
            "idx" => Direction::Index,
            "up" => Direction::Up,
            "down" => Direction::Down,
            _ => Direction::Butterfly,
        })),
        ["fence" | "membar", ..] => Operation::Fence,
        ["nanosleep", ..] => Operation::Sleep,
        ["griddepcontrol" | "prefetch", ..] => Operation::Nothing,
        ["ret" | "exit", ..] => Operation::Exit,
        ["trap"] => Operation::Trap,
        ["cvt", "f32", "f16"] => {
            Operation::Compute(|_, [a, ..]| bits(f16::from_bits(a as u16).to_f32()))
        }
        ["cvt", "rn", "f16", "f32"] => {
            Operation::Compute(|_, [a, ..]| f16::from_f32(float(a)).to_bits().into())
        }
        ["mul", "hi", "u32"] => Operation::Compute(|_, [a, b, _]| (a * b) >> 32),
        _ if has("hi") || has("sat") || has("cc") || has("f64") || has("f16") => return None,
        ["selp", _] => Operation::Compute(|_, [a, b, c]| if c != 0 { a } else { b }),
        ["setp", relation, logic @ ("and" | "or"), _] => {
            Operation::Combine(comparison(relation)?, integer(logic)?)
        }
        ["setp", relation, _] => Operation::Compute(comparison(relation)?),
        ["cvt", ..] => Operation::Compute(match (to.float, from.float) {
            (false, false) => |_, [a, ..]| a,
            (true, false) => |t, [a, ..]| bits(wide(t, a) as f32),
            (false, true) if has("rzi") && !to.signed => |_, [a, ..]| float(a) as u64,
            (true, true) if has("rzi") => |_, [a, ..]| bits(float(a).trunc()),
            _ => return None,
        }),
        [name, ..] if from.float => Operation::Compute(real(name)?),
        [name, ..] => Operation::Compute(integer(name)?),
        [] => return None,
    })
}

fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn bits(value: f32) -> u64 {
    value.to_bits().into()
}

fn order(kind: Type, a: u64, b: u64) -> Option<Ordering> {
    match kind {
        Type { float: true, .. } => float(a).partial_cmp(&float(b)),
        Type { signed: true, .. } => Some((a as i64).cmp(&(b as i64))),
        _ => Some(a.cmp(&b)),
    }
}

fn is(kind: Type, [a, b, _]: [u64; 3], relation: fn(Ordering) -> bool) -> bool {
    order(kind, a, b).is_some_and(relation)
}

fn comparison(relation: &str) -> Option<Arithmetic> {
    Some(match relation {
        "eq" => |t, v| is(t, v, Ordering::is_eq).into(),
        "ne" => |t, v| is(t, v, Ordering::is_ne).into(),
        "lt" => |t, v| is(t, v, Ordering::is_lt).into(),
        "le" => |t, v| is(t, v, Ordering::is_le).into(),
        "gt" => |t, v| is(t, v, Ordering::is_gt).into(),
        "ge" => |t, v| is(t, v, Ordering::is_ge).into(),
        _ => return None,
    })
}

fn real(name: &str) -> Option<Arithmetic> {
    Some(match name {
        "add" => |_, [a, b, _]| bits(float(a) + float(b)),
        "sub" => |_, [a, b, _]| bits(float(a) - float(b)),
        "mul" => |_, [a, b, _]| bits(float(a) * float(b)),
        "fma" => |_, [a, b, c]| bits(float(a).mul_add(float(b), float(c))),
        "max" => |_, [a, b, _]| bits(float(a).max(float(b))),
        "neg" => |_, [a, ..]| bits(-float(a)),
        "ex2" => |_, [a, ..]| bits(float(a).exp2()),
        "sin" => |_, [a, ..]| bits(float(a).sin()),
        "cos" => |_, [a, ..]| bits(float(a).cos()),
        "rsqrt" => |_, [a, ..]| bits(float(a).sqrt().recip()),
        "rcp" => |_, [a, ..]| bits(float(a).recip()),
        _ => return None,
    })
}

/// Sources arrive extended to 64 bits, except the third, and the result is cut down afterwards.
fn integer(name: &str) -> Option<Arithmetic> {
    Some(match name {
        "add" => |_, [a, b, _]| a.wrapping_add(b),
        "sub" => |_, [a, b, _]| a.wrapping_sub(b),
        "mul" => |_, [a, b, _]| a.wrapping_mul(b),
        "mad" => |_, [a, b, c]| a.wrapping_mul(b).wrapping_add(c),
        "div" => |t, [a, b, _]| wide(t, a).checked_div(wide(t, b)).unwrap_or(-1) as u64,
        "rem" => |t, [a, b, _]| wide(t, a).checked_rem(wide(t, b)).unwrap_or(-1) as u64,
        "min" => |t, [a, b, _]| wide(t, a).min(wide(t, b)) as u64,
        "max" => |t, [a, b, _]| wide(t, a).max(wide(t, b)) as u64,
        "neg" => |_, [a, ..]| a.wrapping_neg(),
        "not" => |_, [a, ..]| !a,
        "and" => |_, [a, b, _]| a & b,
        "or" => |_, [a, b, _]| a | b,
        "xor" => |_, [a, b, _]| a ^ b,
        "shl" => |_, [a, b, _]| a.unbounded_shl(b as u32),
        "shr" => |t, [a, b, _]| (wide(t, a) >> (b as u32).min(64)) as u64,
        "bfe" => |t, [a, start, length]| match (length as u8).min(64).into() {
            0 => 0,
            bits => Type { bits, ..t }.extend((wide(t, a) >> (start as u8).min(64)) as u64),
        },
        "popc" => |_, [a, ..]| a.count_ones().into(),
        "clz" => |t, [a, ..]| (a.leading_zeros() - (64 - t.bits)).into(),
        "exch" => |_, [_, b, _]| b,
        "cas" => |t, [a, b, c]| if a == b { t.extend(c) } else { a },
        _ => return None,
    })
}

fn wide(kind: Type, value: u64) -> i128 {
    match kind.signed {
        true => (value as i64).into(),
        false => value.into(),
    }
}

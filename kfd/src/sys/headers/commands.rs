//! SDMA and PM4 commands, against the headers with which the kernel builds its own.

use super::Claims;
use crate::queue::compute::{INVALIDATE_GFX9, INVALIDATE_GFX10};
use aql_packets::sdma::{self, Engine};
use aql_packets::{DeviceAddress, IndirectBuffer};

const AT: DeviceAddress = DeviceAddress::new(0x12_0000_3400);
const FROM: DeviceAddress = DeviceAddress::new(0x56_0000_7800);

/// Claims that `words` hold these fields of the command, each given as its word, name and value,
/// and no other bits.
fn command(claims: &mut Claims, name: &str, words: &[u32], fields: &[(&str, &str, &str)]) {
    for (index, &word) in words.iter().enumerate() {
        let terms = fields.iter().map(|(word, field, value)| {
            let field = format!("SDMA_PKT_{name}_{word}_{field}");
            format!(
                "({field}_offset == {index} ? (({value}) & {field}_mask) << {field}_shift : 0u)"
            )
        });
        claims.equal(&terms.collect::<Vec<_>>().join(" | "), word.into());
    }
}

#[test]
#[ignore = "needs a C compiler and Linux's headers"]
fn sdma_commands_match_linux() {
    let mut claims = Claims::about(&["sdma_v6_0_0_pkt_open.h"]);
    let all = &mut claims;
    let copy = sdma::copy(AT, FROM, sdma::MAX_BYTES).unwrap();
    command(
        all,
        "COPY_LINEAR",
        &copy,
        &[
            ("HEADER", "op", "SDMA_OP_COPY"),
            ("HEADER", "sub_op", "SDMA_SUBOP_COPY_LINEAR"),
            ("COUNT", "count", "0x3FFFDF"),
            ("SRC_ADDR_LO", "src_addr_31_0", "0x7800"),
            ("SRC_ADDR_HI", "src_addr_63_32", "0x56"),
            ("DST_ADDR_LO", "dst_addr_31_0", "0x3400"),
            ("DST_ADDR_HI", "dst_addr_63_32", "0x12"),
        ],
    );
    for (bytes, unit, count) in [(8, "2u", "4"), (7, "0", "6")] {
        command(
            all,
            "CONSTANT_FILL",
            &sdma::fill(AT, 0x0909_0909, bytes).unwrap(),
            &[
                ("HEADER", "op", "SDMA_OP_CONST_FILL"),
                ("HEADER", "fillsize", unit),
                ("DST_ADDR_LO", "dst_addr_31_0", "0x3400"),
                ("DST_ADDR_HI", "dst_addr_63_32", "0x12"),
                ("DATA", "src_data_31_0", "0x09090909"),
                ("COUNT", "count", count),
            ],
        );
    }
    let address = [
        ("ADDR_LO", "addr_31_0", "0x3400"),
        ("ADDR_HI", "addr_63_32", "0x12"),
    ];
    command(
        all,
        "POLL_REGMEM",
        &sdma::poll(AT, 5),
        &[
            ("HEADER", "op", "SDMA_OP_POLL_REGMEM"),
            ("HEADER", "func", "3"),
            ("HEADER", "mem_poll", "1u"),
            address[0],
            address[1],
            ("VALUE", "value", "5"),
            ("MASK", "mask", "~0u"),
            ("DW5", "interval", "4"),
            ("DW5", "retry_count", "~0u"),
        ],
    );
    let engines = [
        (Engine::Gfx9, "0", "0"),
        (Engine::Gfx10, "3", "0"),
        (Engine::Gfx12, "3", "1"),
    ];
    for (engine, memory_type, system) in engines {
        command(
            all,
            "FENCE",
            &engine.fence(AT, 5),
            &[
                ("HEADER", "op", "SDMA_OP_FENCE"),
                ("HEADER", "mtype", memory_type),
                ("HEADER", "sys", system),
                address[0],
                address[1],
                ("DATA", "data", "5"),
            ],
        );
    }
    command(
        all,
        "TIMESTAMP_GET_GLOBAL",
        &sdma::timestamp(AT),
        &[
            ("HEADER", "op", "SDMA_OP_TIMESTAMP"),
            ("HEADER", "sub_op", "SDMA_SUBOP_TIMESTAMP_GET_GLOBAL"),
            ("WRITE_ADDR_LO", "write_addr_31_3", "0x3400 >> 3"),
            ("WRITE_ADDR_HI", "write_addr_63_32", "0x12"),
        ],
    );
    let trap = [
        ("HEADER", "op", "SDMA_OP_TRAP"),
        ("INT_CONTEXT", "int_context", "5"),
    ];
    command(all, "TRAP", &sdma::trap(5), &trap);

    let write_back = "0u | SDMA_GCR_GL2_WB | SDMA_GCR_GLK_WB";
    let invalidate = "SDMA_GCR_GL2_INV | SDMA_GCR_GL1_INV | SDMA_GCR_GLV_INV | SDMA_GCR_GLK_INV";
    let both = format!("{write_back} | {invalidate}");
    for (words, actions) in [
        (Engine::Gfx10.acquire(), &*both),
        (Engine::Gfx10.release(), write_back),
    ] {
        command(
            all,
            "GCR_REQ",
            &words.unwrap(),
            &[
                ("HEADER", "op", "SDMA_OP_GCR_REQ"),
                ("HEADER", "sub_op", "1"),
                ("PAYLOAD2", "gcr_control_15_0", actions),
            ],
        );
    }
    claims.verify();
}

#[test]
#[ignore = "needs a C compiler and Linux's headers"]
fn pm4_commands_match_linux() {
    let generations = [
        (
            "soc15d.h",
            INVALIDATE_GFX9,
            1,
            "CP_COHER_CNTL",
            [
                "SH_ICACHE_ACTION_ENA",
                "SH_KCACHE_ACTION_ENA",
                "TC_ACTION_ENA",
                "TC_WB_ACTION_ENA",
            ]
            .as_slice(),
        ),
        (
            "nvd.h",
            INVALIDATE_GFX10,
            7,
            "GCR_CNTL",
            &["GLI_INV", "GLK_INV", "GLV_INV", "GL1_INV", "GL2_INV"],
        ),
    ];
    for (header, words, control, register, actions) in generations {
        let mut claims = Claims::about(&[header]);
        let opcode = format!(
            "(uint32_t)PACKET3(PACKET3_ACQUIRE_MEM, {})",
            words.len() - 2
        );
        claims.equal(&opcode, words[0].into());
        let actions = actions
            .iter()
            .map(|name| format!("PACKET3_ACQUIRE_MEM_{register}_{name}(1)"));
        claims.equal(
            &actions.collect::<Vec<_>>().join(" | "),
            words[control].into(),
        );

        let jump = IndirectBuffer::new(AT, 7).unwrap().jump;
        claims.equal(
            "(uint32_t)PACKET3(PACKET3_INDIRECT_BUFFER, 2)",
            jump[0].into(),
        );
        claims.equal("INDIRECT_BUFFER_VALID | 7", jump[3].into());
        claims.verify();
    }
}

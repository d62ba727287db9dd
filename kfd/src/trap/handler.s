// A second-level trap handler for gfx90a, gfx942 and gfx950, the last two of which share a binary.
// It reports why a wave trapped, and halts it. Rebuild with build.sh.
//
// The driver's own handler (cwsr_trap_handler_gfx9.asm) jumps here with
//   ttmp[0:1]    the wave's PC in bits 47:0, the trap id in 55:48, and a host-trap flag in 56
//   ttmp12       the wave's STATUS
//   ttmp[14:15]  the address given to SET_TRAP_HANDLER: null, or a table of error words
// and with bits 20:15 of IB_STS in bits 31:26 of ttmp11, or of ttmp13 on gfx942.

.set HOST_TRAP_BIT, 24
.set ID_ABORT, 2                // llvm.trap
.set ID_DEBUG, 3                // llvm.debugtrap
.set STATUS_HALT_BIT, 13
.set DOORBELL_BITS, 10

// Bits of TRAPSTS.
.set MEMORY_VIOLATION_BIT, 8
.set ILLEGAL_INSTRUCTION_BIT, 11
.set TRANSLATION_ERROR_BIT, 28

// The driver's exception masks, KFD_EC_MASK(EC_QUEUE_WAVE_*).
.set ABORT, 1 << 0
.set TRAP, 1 << 1
.set MATH_ERROR, 1 << 2
.set ILLEGAL_INSTRUCTION, 1 << 3
.set MEMORY_VIOLATION, 1 << 4
.set APERTURE_VIOLATION, 1 << 5

.text
    // A profiler's interruption and a breakpoint are no errors.
    s_bitcmp1_b32   ttmp1, HOST_TRAP_BIT
    s_cbranch_scc1  leave
    s_bfe_u32       ttmp2, ttmp1, 16 | (8 << 16)
    s_cmp_eq_u32    ttmp2, ID_DEBUG
    s_cbranch_scc0  classify
    s_add_u32       ttmp0, ttmp0, 4
    s_addc_u32      ttmp1, ttmp1, 0
    s_branch        leave

classify:
    // Each later test that holds replaces the cause in ttmp3 by a more specific one.
    s_cmp_eq_u32    ttmp2, ID_ABORT
    s_cselect_b32   ttmp3, ABORT, TRAP
    s_getreg_b32    ttmp2, hwreg(HW_REG_MODE, 12, 7)    // the enabled arithmetic exceptions
    s_getreg_b32    ttmp4, hwreg(HW_REG_TRAPSTS)
    s_and_b32       ttmp2, ttmp2, ttmp4
    s_cselect_b32   ttmp3, MATH_ERROR, ttmp3
    s_bitcmp1_b32   ttmp4, ILLEGAL_INSTRUCTION_BIT
    s_cselect_b32   ttmp3, ILLEGAL_INSTRUCTION, ttmp3
    s_bitcmp1_b32   ttmp4, MEMORY_VIOLATION_BIT
    s_cselect_b32   ttmp3, APERTURE_VIOLATION, ttmp3
    s_bitcmp1_b32   ttmp4, TRANSLATION_ERROR_BIT
    s_cselect_b32   ttmp3, MEMORY_VIOLATION, ttmp3

    // The wave will never run again, so its registers are free from here on. The answer to this
    // message, which names the wave's queue, arrives in EXEC and clears its top bit.
    s_mov_b32       exec_lo, 1 << 31
    s_sendmsg       sendmsg(MSG_GET_DOORBELL)
await_doorbell:
    s_nop           7
    s_bitcmp1_b32   exec_lo, 31
    s_cbranch_scc1  await_doorbell
    s_and_b32       ttmp2, exec_lo, (1 << DOORBELL_BITS) - 1

    // Where the driver does not pass exceptions on, write the queue's error word in its stead.
    s_cmp_eq_u64    ttmp[14:15], 0
    s_cbranch_scc1  interrupt
    s_lshl_b32      ttmp4, ttmp2, 3
    s_mov_b64       exec, 1
    v_mov_b32       v0, ttmp4
    v_mov_b32       v1, ttmp3
    global_store_dword v0, v1, ttmp[14:15]
    s_waitcnt       vmcnt(0)

interrupt:
    s_lshl_b32      ttmp3, ttmp3, DOORBELL_BITS
    s_or_b32        m0, ttmp3, ttmp2
    s_nop           0
    s_sendmsg       sendmsg(MSG_INTERRUPT)
    s_waitcnt       lgkmcnt(0)

    // Halt, so that the dispatch never completes. A wave that is halted at an s_endpgm cannot be
    // preempted, so it is moved to an instruction of ours.
    s_getpc_b64     ttmp[0:1]
here:
    s_add_u32       ttmp0, ttmp0, halted - here
    s_addc_u32      ttmp1, ttmp1, 0
    s_bitset1_b32   ttmp12, STATUS_HALT_BIT

leave:
    s_and_b32       ttmp1, ttmp1, 0xFFFF
.if .amdgcn.gfx_generation_minor == 4
    s_lshr_b32      ttmp2, ttmp13, 26
.else
    s_lshr_b32      ttmp2, ttmp11, 26
.endif
    s_lshl_b32      ttmp2, ttmp2, 15
    s_setreg_b32    hwreg(HW_REG_IB_STS), ttmp2
    // STATUS.EXECZ and VCCZ follow their registers, and cannot be set directly.
    s_and_b64       exec, exec, exec
    s_and_b64       vcc, vcc, vcc
    s_setreg_b32    hwreg(HW_REG_STATUS), ttmp12
    s_rfe_b64       ttmp[0:1]

halted:
    s_trap          ID_ABORT
    s_branch        halted

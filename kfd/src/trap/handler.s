// The second-level trap handler, for gfx9 to gfx12.0. It reports why a wave trapped, and halts it.
// Rebuild with build.sh.
//
// The driver's own handler (cwsr_trap_handler_gfx*.asm) jumps here with
//   ttmp[0:1]    the wave's PC in bits 47:0, and the trap id in 55:48, or in 63:60 on gfx12
//   ttmp12       the wave's STATUS, or STATE_PRIV on gfx12
//   ttmp[14:15]  the address given to SET_TRAP_HANDLER: null, or a table of error words
// and leaves ttmp2 to ttmp5 free. `leave` restores the other state that it has put aside.

.set GFX, .amdgcn.gfx_generation_number
.set MINOR, .amdgcn.gfx_generation_minor

.set ID_ABORT, 2                // llvm.trap
.set ID_DEBUG, 3                // llvm.debugtrap
.set DOORBELL_BITS, 10
.set NO_VGPRS_BIT, 24           // of STATUS, from gfx11 on

.if GFX < 12
    .set ID_FIELD, 16 | (8 << 16)
    .set HOST_TRAP_BIT, 24      // of ttmp1
    .set HALT_BIT, 13           // of STATUS
    // Bits of TRAPSTS.
    .set MEMORY_VIOLATION_BIT, 8
    .set ILLEGAL_INSTRUCTION_BIT, 11
    .set TRANSLATION_ERROR_BIT, 28
.else
    .set ID_FIELD, 28 | (4 << 16)
    // Bits of STATE_PRIV.
    .set SCC_BIT, 9
    .set HALT_BIT, 14
    // Bits of EXCP_FLAG_PRIV.
    .set MEMORY_VIOLATION_BIT, 4
    .set ILLEGAL_INSTRUCTION_BIT, 6
    .set HOST_TRAP_BIT, 7
    .set TRANSLATION_ERROR_BIT, 12
.endif

// The driver's exception masks, KFD_EC_MASK(EC_QUEUE_WAVE_*).
.set ABORT, 1 << 0
.set TRAP, 1 << 1
.set MATH_ERROR, 1 << 2
.set ILLEGAL_INSTRUCTION, 1 << 3
.set MEMORY_VIOLATION, 1 << 4
.set APERTURE_VIOLATION, 1 << 5

.macro await_messages
    .if GFX < 12
        s_waitcnt       lgkmcnt(0)
    .else
        s_wait_kmcnt    0
    .endif
.endm

.macro await_vector_memory
    .if GFX < 12
        s_waitcnt       vmcnt(0)
    .else
        s_wait_loadcnt  0
        s_wait_storecnt 0
    .endif
    .if GFX == 10 || GFX == 11
        s_waitcnt_vscnt null, 0
    .endif
.endm

.text
    // A profiler's interruption and a breakpoint are no errors.
.if GFX < 12
    s_getreg_b32    ttmp4, hwreg(HW_REG_TRAPSTS)
    s_bitcmp1_b32   ttmp1, HOST_TRAP_BIT
.else
    s_getreg_b32    ttmp4, hwreg(HW_REG_EXCP_FLAG_PRIV)
    s_setreg_imm32_b32 hwreg(HW_REG_EXCP_FLAG_PRIV, HOST_TRAP_BIT, 1), 0
    s_bitcmp1_b32   ttmp4, HOST_TRAP_BIT
.endif
    s_cbranch_scc1  leave
    s_bfe_u32       ttmp2, ttmp1, ID_FIELD
    s_cmp_eq_u32    ttmp2, ID_DEBUG
    s_cbranch_scc0  classify
    s_add_u32       ttmp0, ttmp0, 4
    s_addc_u32      ttmp1, ttmp1, 0
    s_branch        leave

classify:
    // Each later test that holds replaces the cause in ttmp3 by a more specific one. The first is
    // for arithmetic exceptions that are both enabled and raised.
    s_cmp_eq_u32    ttmp2, ID_ABORT
    s_cselect_b32   ttmp3, ABORT, TRAP
.if GFX < 12
    s_getreg_b32    ttmp2, hwreg(HW_REG_MODE, 12, 7)
    s_and_b32       ttmp2, ttmp2, ttmp4
.else
    s_getreg_b32    ttmp2, hwreg(HW_REG_TRAP_CTRL, 0, 7)
    s_getreg_b32    ttmp5, hwreg(HW_REG_EXCP_FLAG_USER, 0, 7)
    s_and_b32       ttmp2, ttmp2, ttmp5
.endif
    s_cselect_b32   ttmp3, MATH_ERROR, ttmp3
    s_bitcmp1_b32   ttmp4, ILLEGAL_INSTRUCTION_BIT
    s_cselect_b32   ttmp3, ILLEGAL_INSTRUCTION, ttmp3
    s_bitcmp1_b32   ttmp4, MEMORY_VIOLATION_BIT
    s_cselect_b32   ttmp3, APERTURE_VIOLATION, ttmp3
    s_bitcmp1_b32   ttmp4, TRANSLATION_ERROR_BIT
    s_cselect_b32   ttmp3, MEMORY_VIOLATION, ttmp3

    // The wave will never run again, so its registers are free from here on. Its doorbell names
    // its queue.
.if GFX < 11
    // The answer arrives in EXEC, and clears the top bit.
    s_mov_b32       exec_lo, 1 << 31
    s_sendmsg       sendmsg(MSG_GET_DOORBELL)
await_doorbell:
    s_nop           7
    s_bitcmp1_b32   exec_lo, 31
    s_cbranch_scc1  await_doorbell
    s_and_b32       ttmp2, exec_lo, (1 << DOORBELL_BITS) - 1
.else
    s_sendmsg_rtn_b32 ttmp2, sendmsg(MSG_RTN_GET_DOORBELL)
    await_messages
    s_and_b32       ttmp2, ttmp2, (1 << DOORBELL_BITS) - 1
.endif
    s_lshl_b32      ttmp4, ttmp3, DOORBELL_BITS
    s_or_b32        m0, ttmp4, ttmp2

    // Where the driver does not pass exceptions on, write the queue's error word in its stead. A
    // wave that has given its vector registers back, just before its end, cannot.
    s_cmp_eq_u64    ttmp[14:15], 0
    s_cbranch_scc1  interrupt
.if GFX >= 11
    s_getreg_b32    ttmp4, hwreg(HW_REG_STATUS)
    s_bitcmp1_b32   ttmp4, NO_VGPRS_BIT
    s_cbranch_scc1  interrupt
.endif
    s_lshl_b32      ttmp5, ttmp2, 3
    s_mov_b64       exec, 1
    await_vector_memory         // a load of the kernel's could still land in v0 or v1
    v_mov_b32       v0, ttmp5
    v_mov_b32       v1, ttmp3
.if GFX < 12
    global_store_dword v0, v1, ttmp[14:15]
.else
    global_store_b32 v0, v1, ttmp[14:15] scope:SCOPE_SYS
.endif
    await_vector_memory

interrupt:
    s_sendmsg       sendmsg(MSG_INTERRUPT)
    await_messages

    // Halt, so that the dispatch never completes. A wave that is halted at an s_endpgm cannot be
    // preempted, so it is moved to an instruction of ours.
    s_getpc_b64     ttmp[0:1]
here:
    s_add_u32       ttmp0, ttmp0, halted - here
    s_addc_u32      ttmp1, ttmp1, 0
.if GFX < 12
    s_bitset1_b32   ttmp12, HALT_BIT
.else
    s_setreg_imm32_b32 hwreg(HW_REG_STATE_PRIV, HALT_BIT, 1), 1
.endif

leave:
.if GFX == 9
    // Bits 20:15 of IB_STS are in bits 31:26 of ttmp11, or of ttmp13 on gfx942.
    .if MINOR == 4
        s_lshr_b32  ttmp2, ttmp13, 26
    .else
        s_lshr_b32  ttmp2, ttmp11, 26
    .endif
    s_lshl_b32      ttmp2, ttmp2, 15
    s_setreg_b32    hwreg(HW_REG_IB_STS), ttmp2
.elseif GFX == 10 && MINOR < 3
    // Bits 21:15 of IB_STS are in bits 30:24 of ttmp11, and bit 25 is in bit 31.
    s_bfe_u32       ttmp2, ttmp11, 24 | (7 << 16)
    s_lshl_b32      ttmp2, ttmp2, 15
    s_lshr_b32      ttmp3, ttmp11, 31
    s_lshl_b32      ttmp3, ttmp3, 25
    s_or_b32        ttmp2, ttmp2, ttmp3
    s_setreg_b32    hwreg(HW_REG_IB_STS), ttmp2
.elseif GFX == 12
    // The scheduling mode is in bits 27:26 of ttmp1.
    s_bfe_u32       ttmp2, ttmp1, 26 | (2 << 16)
    s_lshr_b32      ttmp4, ttmp12, SCC_BIT
.endif
    s_and_b32       ttmp1, ttmp1, 0xFFFF
    // STATUS.EXECZ and VCCZ follow their registers, and cannot be set directly.
    s_and_b64       exec, exec, exec
    s_and_b64       vcc, vcc, vcc
.if GFX < 12
    s_setreg_b32    hwreg(HW_REG_STATUS), ttmp12
.else
    // The rest of STATE_PRIV may have changed meanwhile.
    s_setreg_b32    hwreg(HW_REG_STATE_PRIV, SCC_BIT, 1), ttmp4
    s_setreg_b32    hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), ttmp2
.endif
    s_rfe_b64       ttmp[0:1]

halted:
    s_trap          ID_ABORT
    s_branch        halted

/* A program's entry. Hermit's loader calls it in ring 0. Started as a process of Linux, as `configure`
 * starts its tests, the program has the launcher boot it. No relocation has been applied either way. */
    .intel_syntax noprefix
    .text
    .globl hermit_start
hermit_start:
    mov eax, cs
    test al, 3
    jz _start

    /* The stack has the count of arguments, then those and the variables, each ended by a null. */
    pop rcx
    lea rdx, [rsp + 8 * rcx + 8]
    .irp word, launcher, script, option, shell
    lea rdi, [rip + \word]
    push rdi
    .endr
    mov rsi, rsp
    mov eax, 59 /* execve */
    syscall
    ud2

shell:
    .asciz "/bin/sh"
option:
    .asciz "-c"
script:
    .asciz "app=$1; shift; exec \"$0\" run --output-dir . --app \"$app\" -- \"$@\""
launcher:
    .incbin "launcher"
    .byte 0

    .section .note.GNU-stack, "", @progbits

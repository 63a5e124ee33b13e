# The PVH entry: 32-bit protected mode without paging, and the start info's address in %ebx.

.set PRESENT_WRITABLE, 0x3
.set LARGE_PAGE, 0x80
.set CR0_PAGING, 1 << 31
.set CR4_PAE, 1 << 5
.set EFER, 0xc0000080
.set EFER_LONG_MODE_NO_EXECUTE, 0x900

.section .note.pvh, "a", @note
.balign 4
    .long 4, 8, 18          # name size, value size, XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_entry

# The kernel goes on using these tables and this stack.
.section .bss.entry, "aw", @nobits
.balign 4096
level4: .skip 4096
level3: .skip 4096
level2: .skip 4096
.global first_page_table
first_page_table: .skip 4096
.global kernel_stack_bottom
kernel_stack_bottom: .skip 0x8000
    .skip 0x10000
loader_stack_top:

.section .rodata.entry, "a"
.balign 8
segments:
    .quad 0
    .quad 0x00af9b000000ffff    # 64-bit code
    .quad 0x00cf93000000ffff    # data
segments_pointer:
    .word segments_pointer - segments - 1
    .long segments

.section .text.entry, "ax"
.code32
.global pvh_entry
pvh_entry:
    cld
    xor %eax, %eax
    mov $zeroed_start, %edi
    mov $zeroed_end + 3, %ecx
    sub %edi, %ecx
    shr $2, %ecx
    rep stosl

    # Identity-map the first GiB: its first 2 MiB in small pages, the rest in large ones.
    mov $PRESENT_WRITABLE, %eax
    mov $PRESENT_WRITABLE | LARGE_PAGE, %edx
    xor %edi, %edi
.Lnext_entry:
    mov %eax, first_page_table(%edi)
    mov %edx, level2(%edi)
    add $0x1000, %eax
    add $0x200000, %edx
    add $8, %edi
    cmp $4096, %edi
    jb .Lnext_entry
    movl $first_page_table + PRESENT_WRITABLE, level2
    movl $level2 + PRESENT_WRITABLE, level3
    movl $level3 + PRESENT_WRITABLE, level4

    mov $level4, %eax
    mov %eax, %cr3
    mov %cr4, %eax
    or $CR4_PAE, %eax
    mov %eax, %cr4
    mov $EFER, %ecx
    rdmsr
    or $EFER_LONG_MODE_NO_EXECUTE, %eax
    wrmsr
    mov %cr0, %eax
    or $CR0_PAGING, %eax
    mov %eax, %cr0
    lgdt segments_pointer
    ljmp $8, $.Llong_mode

.code64
.Llong_mode:
    mov $16, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov $loader_stack_top, %esp
    mov %ebx, %edi
    call {main}

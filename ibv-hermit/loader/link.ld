ENTRY(pvh_entry)

PHDRS {
    image PT_LOAD;
    note PT_NOTE;
}

SECTIONS {
    . = 1M;
    .note : { KEEP(*(.note.pvh)) } :image :note
    .text : { *(.text .text.*) } :image
    .rodata : { *(.rodata .rodata.*) } :image
    .data : { *(.data .data.* .got .got.*) } :image
    .bss : ALIGN(4K) {
        zeroed_start = .;
        *(.bss .bss.*)
        zeroed_end = .;
    } :image
    /DISCARD/ : { *(.eh_frame*) *(.comment) }
}

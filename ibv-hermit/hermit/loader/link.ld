ENTRY(pvh_entry)

PHDRS {
    image PT_LOAD;
    note PT_NOTE;
    program PT_LOAD;
}

SECTIONS {
    . = 1M;
    .note : { KEEP(*(.note.pvh)) } :image :note
    /* It must lie in the file's first 32 KiB. */
    .multiboot2 : { KEEP(*(.multiboot2)) } :image
    .built_in : { KEEP(*(.built_in)) } :image
    .text : { *(.text .text.*) } :image
    .rodata : { *(.rodata .rodata.*) } :image
    .data : { *(.data .data.* .got .got.*) } :image
    .bss : ALIGN(4K) {
        zeroed_start = .;
        *(.bss .bss.*)
        zeroed_end = .;
    } :image
    /* The launcher puts the length of a program here, and then the program. */
    .program : ALIGN(4K) { program = .; QUAD(0) } :program
    /DISCARD/ : { *(.eh_frame*) *(.comment) }
}

//! The kernel's side of the platform; `ibv-hermit/hermit/kernel/added/driver.rs` describes each function.

unsafe extern "C" {
    pub safe fn sys_driver_interrupt_vector() -> u8;
    pub safe fn sys_driver_halt(deadline: u64);
    pub safe fn sys_driver_halted_cycles() -> u64;
    pub safe fn sys_driver_map_registers(physical: u64, len: usize) -> *mut u8;
    pub safe fn sys_driver_map_write_combining(physical: u64, len: usize) -> *mut u8;
    pub safe fn sys_driver_note_function(place: u64);
    pub safe fn sys_driver_acpi_table(index: usize) -> *const u8;
    pub safe fn sys_driver_physical_address(address: usize) -> u64;
    pub safe fn sys_driver_pm_timer_port() -> u16;
    pub safe fn sys_driver_current_core() -> u32;
    pub safe fn sys_driver_wake_core(core: u32);
    pub safe fn sys_driver_interrupt_core(core: u32);
    pub safe fn sys_driver_read_serial() -> u8;
    pub safe fn sys_yield();
    pub safe fn sys_get_processor_count() -> usize;
    pub fn sys_spawn2(
        entry: unsafe extern "C" fn(usize),
        argument: usize,
        priority: u8,
        stack_len: usize,
        core: isize,
    ) -> i32;
    pub safe fn sys_get_processor_frequency() -> u16;
}

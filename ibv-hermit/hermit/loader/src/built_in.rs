//! The texts that `hermit-perftest image` writes into the section `.built_in` of a finished file.

pub const LEN: usize = 32768;
/// The most that the prefix and one command have together.
pub const MAX_LINE: usize = 8192;

unsafe extern "C" {
    /// The fields of [`BuiltIn`] in order, each ended by a zero.
    safe static built_in: [u8; LEN];
}

#[derive(Clone, Copy, Default)]
pub struct BuiltIn {
    /// What the prompt says about the program.
    pub help: &'static [u8],
    /// The words put before every command: any `env=NAME=VALUE`, `--`, and the program's settings.
    pub prefix: &'static [u8],
    /// The first command.
    pub command: &'static [u8],
    /// Or else a list of them, one in each line.
    pub list: &'static [u8],
}

impl BuiltIn {
    /// Reads the texts. Returns `None` if `hermit-perftest image` has not written any.
    pub fn read() -> Option<Self> {
        let mut texts = built_in.split(|&byte| byte == 0);
        let mut next = || texts.next();
        let texts = Self { help: next()?, prefix: next()?, command: next()?, list: next()? };
        (!texts.help.is_empty()).then_some(texts)
    }
}

//! `wgpu-rnn check`: every kernel against the reference, on this adapter.

use std::io::Write;

use wgpu_rnn::Error;
use wgpu_rnn::gpu::Context;

use crate::Result;
use crate::device::describe;

pub fn check() -> Result<()> {
    let adapter = pollster::block_on(Context::adapter(None))?;
    let context = match pollster::block_on(Context::on_adapter_with_matrices(&adapter)) {
        Err(Error::Unsupported(_)) => pollster::block_on(Context::on_adapter(&adapter))?,
        context => context?,
    };
    let (profile, mut output) = (context.profile(), std::io::stdout());
    let subgroups = match profile.subgroup_sizes {
        Some((least, most)) if least == most => format!("subgroups of {least}"),
        Some((least, most)) => format!("subgroups of {least} to {most}"),
        None => "no subgroups".into(),
    };
    let matrices = profile.matrix_size.map_or("no".into(), |size| format!("{size}×{size}"));
    writeln!(output, "adapter: {}", describe(&context))?;
    writeln!(
        output,
        "planned as: {} multiprocessors, {subgroups}, {matrices} cooperative matrices",
        profile.multiprocessors
    )?;

    // The exit status must tell of a wrong kernel even if nobody reads the lines any more.
    let mut printed = Ok(());
    let right = pollster::block_on(wgpu_rnn::check::kernels(&context, |outcome| {
        printed = writeln!(output, "{outcome}");
    }));
    if !right {
        return Err("some kernels do not match the reference on this adapter".into());
    }
    Ok(printed?)
}

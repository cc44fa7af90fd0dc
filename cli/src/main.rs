//! The `laneyard` command: the client, and the three services that a site runs.

mod access;
mod args;
mod compose;
mod compositions;
mod copies;
mod director;
mod doctor;
mod gate;
mod history;
mod inventory;
mod job;
mod login;
mod memory;
mod output;
mod paths;
mod probe;
mod progress;
mod regions;
mod rehearse;
mod replay;
mod services;
mod site;
mod slurm;
mod sources;
mod status;
mod telemetry;
mod tenants;
mod upkeep;
mod volumes;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use laneyard_api::agent::AgentKind;
use laneyard_client::Client;

use self::args::{Args, Changing, ClientCommand, Command, Demo, Devices, Fabrics, Format, Hosts};
use self::output::Output;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What every client command has to work with.
struct Context {
    client: Client,
    out: Output,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let out = Output { is_json: args.output == Format::Json };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // A thread for each of a GPU server's cores would be most of an agent's memory.
    if matches!(args.command, Command::HostAgent(_) | Command::FabricAgent { .. }) {
        runtime.worker_threads(2);
    }
    let runtime = runtime.enable_all().build().expect("a process can start its first threads");
    match runtime.block_on(run(args, out)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            out.error(&error);
            ExitCode::FAILURE
        }
    }
}

async fn run(Args { command, connection, .. }: Args, out: Output) -> Result<()> {
    match command {
        Command::Demo(Demo { action: Some(action), .. }) => {
            rehearse::fault(action, connection, out).await
        }
        Command::Gate { action, root } => gate::gate(action, &root, out),
        Command::Doctor(flags) => doctor::doctor(flags, out),
        Command::Probe { scratch, bytes, gpu } => {
            Ok(laneyard_host_agent::probe(&scratch, bytes, gpu)?)
        }
        Command::Zero { file, bytes } => Ok(laneyard_host_agent::zero(&file, bytes)?),
        Command::Transfer => {
            // It has told the agent why, which says so itself.
            std::process::exit(laneyard_transfer::serve().await.is_err().into())
        }
        Command::Size(flags) => sources::size(flags, out),
        Command::Replay(flags) => replay::replay(flags, out),
        Command::Demo(demo) => services::demo(demo, out).await,
        Command::Director(director) => director::director(director, out).await,
        Command::FabricAgent { action: None, file } => services::fabric_agent(file).await,
        Command::FabricAgent { action: Some(args::FabricAgent::Probe(flags)), file } => {
            let config = file.config.unwrap_or_else(|| services::usual_path("fabric-agent"));
            probe::probe(&config, flags, out).await
        }
        Command::HostAgent(file) => services::host_agent(file).await,
        Command::Slurm(flags) => slurm::run(flags, connection, out).await,
        Command::Login { director } => login::login(director, connection, out).await,
        Command::Logout => login::logout(out),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "laneyard", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
        Command::Manual { folder } => (std::fs::create_dir_all(&folder))
            .and_then(|()| clap_mangen::generate_to(Args::command(), &folder))
            .map_err(|error| anyhow::anyhow!("cannot write to {}: {error}", folder.display())),
        Command::Client(command) if has_stray_filter(&command) => {
            let why = "filters such as --kind and --label are only for listing";
            Args::command().error(clap::error::ErrorKind::ArgumentConflict, why).exit()
        }
        Command::Client(command) => {
            ask(*command, &Context { client: login::connect(connection)?, out }).await
        }
    }
}

/// Clap lets a list's filters stand anywhere, where they would seem to narrow a change.
fn has_stray_filter(command: &ClientCommand) -> bool {
    match command {
        ClientCommand::Devices { action: Some(action), filter } => {
            !matches!(action, Devices::List) && *filter != Default::default()
        }
        ClientCommand::Hosts { action: Some(action), label } => {
            !matches!(action, Hosts::List) && !label.is_empty()
        }
        _ => false,
    }
}

async fn ask(command: ClientCommand, cx: &Context) -> Result<()> {
    match command {
        ClientCommand::Compose(request) => compose::compose(cx, request).await,
        ClientCommand::Apply(request) => compose::apply(cx, request).await,
        ClientCommand::Resize(request) => compose::resize(cx, request).await,
        ClientCommand::Move { ids, to, changing } => {
            compose::transfer(cx, &to, "move", &ids, false, &changing).await
        }
        ClientCommand::Decompose { name, host, force, yes, changing } => {
            compose::decompose(cx, &name, host, force.then_some(yes), &changing).await
        }
        ClientCommand::Renew { name, period } => compose::renew(cx, &name, period).await,
        ClientCommand::Usage(flags) => tenants::usage(cx, flags).await,
        ClientCommand::Queue => compositions::queue(cx).await,
        ClientCommand::Whoami => login::whoami(cx).await,
        ClientCommand::Directors => site::directors(cx).await,
        ClientCommand::Backup { file } => site::backup(cx, &file).await,
        ClientCommand::Support { file } => site::support(cx, &file).await,
        ClientCommand::Wait { name, timeout } => compose::wait(cx, &name, timeout).await,
        ClientCommand::Env { name, host } => job::env(cx, &name, host).await,
        ClientCommand::Verify { name, waiting } => job::verify(cx, &name, waiting).await,
        ClientCommand::Volumes { action } => volumes::volumes(cx, action).await,
        ClientCommand::Sources { action } => sources::sources(cx, action).await,
        ClientCommand::Regions { action } => regions::regions(cx, action).await,
        ClientCommand::Compositions { action, filter } => {
            compositions::compositions(cx, action, filter).await
        }
        ClientCommand::Devices { action, filter } => match action.unwrap_or(Devices::List) {
            Devices::List => inventory::devices(cx, filter).await,
            Devices::Show { id } => inventory::device(cx, cx.client.get(&["devices", &id])).await,
            Devices::Views { id } => inventory::views(cx, &id).await,
            Devices::Quarantine { id, reason } => {
                upkeep::quarantine(cx, &id, reason).await.map_err(compose::without_line)
            }
            Devices::Admit { id, as_is, yes } => upkeep::admit(cx, &id, as_is, yes).await,
            Devices::Erase { ids, yes, how } => upkeep::erase(cx, &ids, yes, &how).await,
            Devices::Adopt { ids, to, how } => {
                let changing = Changing { allow_restart: false, how };
                compose::transfer(cx, &to, "adopt", &ids, false, &changing).await
            }
            Devices::Maintain { id, how } => {
                inventory::device(cx, upkeep::maintain(cx, &["devices", &id], how)).await
            }
        },
        ClientCommand::Hosts { action, label } => match action.unwrap_or(Hosts::List) {
            Hosts::List => inventory::hosts(cx, &label).await,
            Hosts::Show { name } => inventory::host(cx, &name).await,
            Hosts::Check { name } => inventory::check_host(cx, &name).await,
            Hosts::Enrol(it) => access::enrol(cx, AgentKind::Host, it).await,
            Hosts::Revoke { name } => access::revoke(cx, AgentKind::Host, &name).await,
            Hosts::Set { name, cleaning, agentless } => {
                upkeep::set_host(cx, &name, cleaning, agentless).await
            }
            Hosts::Maintain { name, how } => upkeep::maintain_host(cx, &name, how).await,
            Hosts::Off { name, how } => upkeep::off(cx, &name, &how).await,
            Hosts::On { name } => upkeep::on(cx, &name).await,
            Hosts::Reclaim { name, yes, how } => upkeep::reclaim(cx, &name, yes, &how).await,
        },
        ClientCommand::Fabrics { action } => match action.unwrap_or(Fabrics::List) {
            Fabrics::List => inventory::fabrics(cx).await,
            Fabrics::Show { name } => inventory::fabric(cx, &name).await,
            Fabrics::Enrol(it) => access::enrol(cx, AgentKind::Fabric, it).await,
            Fabrics::Revoke { name } => access::revoke(cx, AgentKind::Fabric, &name).await,
            Fabrics::Adopt { name, dry_run, erase_drives, yes } => {
                upkeep::adopt(cx, &name, dry_run, erase_drives.then_some(yes)).await
            }
            Fabrics::Maintain { name, chassis, how } => {
                upkeep::maintain_chassis(cx, &name, &chassis, how).await
            }
        },
        ClientCommand::Tenants { action } => tenants::tenants(cx, action).await,
        ClientCommand::Tokens { action } => access::tokens(cx, action).await,
        ClientCommand::History(request) => history::history(cx, request).await,
        ClientCommand::Status => status::status(cx).await,
        ClientCommand::Check => inventory::check(cx).await,
    }
}

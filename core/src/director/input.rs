//! Everything that can happen to a director.

use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::agent::{AgentId, AgentMessage, Hello};
use laneyard_api::rest::{HostSettings, TenantSettings};
use laneyard_api::{
    CompositionId, DeviceRef, FabricName, Fingerprint, HostName, RegionSpec, SourceRequest, Spec,
    TenantName, TermId, TokenName, VolumeSpec,
};

use super::{Precondition, Target};
use crate::model::SessionId;
use crate::model::records::{CompositionKey, RegionKey, SourceKey, Token, VolumeKey};

#[derive(Clone, Debug)]
pub enum Input {
    /// The first input to a loaded model.
    Takeover(TermId),
    Tick,
    /// Something that `actor` has been found to have the right to do.
    Request {
        actor: String,
        action: Action,
    },
    Enrol {
        agent: AgentId,
        secret: Fingerprint,
        key: Fingerprint,
        certificate: Fingerprint,
    },
    Connected {
        agent: AgentId,
        session: SessionId,
        certificate: Fingerprint,
        hello: Hello,
    },
    Message {
        agent: AgentId,
        session: SessionId,
        message: AgentMessage,
    },
    Disconnected {
        agent: AgentId,
        session: SessionId,
    },
}

#[derive(Clone, Debug)]
pub enum Action {
    PutTenant {
        name: TenantName,
        only_if: Precondition,
        settings: Option<TenantSettings>,
    },
    CreateToken(Token),
    SignIn {
        token: Fingerprint,
        session: Fingerprint,
        expires_at: Timestamp,
    },
    SignOut {
        token: Fingerprint,
        session: Fingerprint,
    },
    RevokeToken {
        tenant: TenantName,
        name: TokenName,
    },
    Invite {
        agent: AgentId,
        secret: Fingerprint,
        expires_at: Timestamp,
    },
    RevokeAgent(AgentId),
    /// Its certificate has been renewed, for the key that it had.
    RenewAgent {
        agent: AgentId,
        key: Fingerprint,
    },
    /// Says that the database has been restored, and so may be behind.
    Freeze,
    AdoptFabric {
        name: FabricName,
        erase_drives: bool,
    },
    AdoptDevices {
        key: CompositionKey,
        only_if: Precondition,
        devices: Vec<DeviceRef>,
    },
    Quarantine {
        device: DeviceRef,
        reason: String,
    },
    /// Ends a device's quarantine.
    Admit {
        device: DeviceRef,
        as_is: bool,
    },
    Erase(DeviceRef),
    /// Without a reason, ends maintenance.
    Maintain {
        target: Target,
        reason: Option<String>,
    },
    ConfigureHost {
        host: HostName,
        settings: HostSettings,
    },
    DeclareOff {
        host: HostName,
        is_off: bool,
    },
    Reclaim(HostName),
    Compose {
        key: CompositionKey,
        only_if: Precondition,
        spec: Spec,
        may_resize: bool,
        allow_erase: bool,
        /// How long it may wait in the queue, if it is new and does not fit.
        queue_for: Option<Duration>,
    },
    Renew {
        key: CompositionKey,
        only_if: Precondition,
        expires_at: Option<Timestamp>,
    },
    Decompose {
        key: CompositionKey,
        only_if: Precondition,
        host: Option<HostName>,
        force: bool,
    },
    Move {
        key: CompositionKey,
        only_if: Precondition,
        devices: Vec<DeviceRef>,
    },
    Remove {
        key: CompositionKey,
        only_if: Precondition,
        devices: Vec<DeviceRef>,
        allow_erase: bool,
    },
    /// Follows the request that began the change.
    AllowRestart(CompositionKey, CompositionId),
    Verify(CompositionKey),
    PutVolume {
        key: VolumeKey,
        only_if: Precondition,
        spec: VolumeSpec,
    },
    DeleteVolume {
        key: VolumeKey,
        only_if: Precondition,
    },
    PutRegion {
        key: RegionKey,
        only_if: Precondition,
        spec: RegionSpec,
    },
    DeleteRegion {
        key: RegionKey,
        only_if: Precondition,
    },
    PutSource {
        key: SourceKey,
        only_if: Precondition,
        request: SourceRequest,
    },
    DeleteSource {
        key: SourceKey,
        only_if: Precondition,
    },
}

impl Input {
    /// Whether it ends work or gives something back, and so is how an overloaded director recovers.
    pub fn is_relief(&self) -> bool {
        match self {
            Self::Request { action, .. } => matches!(
                action,
                Action::Decompose { .. }
                    | Action::Remove { .. }
                    | Action::DeleteVolume { .. }
                    | Action::DeleteRegion { .. }
                    | Action::Reclaim(_)
                    // These two stop whoever is causing the load.
                    | Action::RevokeToken { .. }
                    | Action::RevokeAgent(_)
                    // These two are lost for good if they come too late.
                    | Action::Renew { .. }
                    | Action::RenewAgent { .. }
            ),
            _ => true,
        }
    }

    pub(super) fn actor(&self) -> String {
        match self {
            Self::Takeover(_) | Self::Tick => "director".to_owned(),
            Self::Request { actor, .. } => actor.clone(),
            Self::Enrol { agent, .. }
            | Self::Connected { agent, .. }
            | Self::Message { agent, .. }
            | Self::Disconnected { agent, .. } => agent.to_string(),
        }
    }
}

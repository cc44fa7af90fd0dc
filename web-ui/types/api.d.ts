// Short names for the API's own schemas. `npm run types` makes openapi.d.ts from api/openapi.json.

type Schemas = import("./openapi.d.ts").components["schemas"];

declare namespace Api {
  type Adoption = Schemas["Adoption"];
  type AgentStatus = Schemas["AgentStatus"];
  type Ceiling = Schemas["Ceiling"];
  type Claim = Schemas["Claim"];
  type Composition = Schemas["Composition"];
  type Concern = Schemas["Concern"];
  type Device = Schemas["Device"];
  type DeviceViews = Schemas["DeviceViews"];
  type Director = Schemas["Director"];
  type Event = Schemas["Event"];
  type Fabric = Schemas["Fabric"];
  type FabricChassis = Schemas["FabricChassis"];
  type FabricSummary = Schemas["FabricSummary"];
  type Finding = Schemas["Finding"];
  type Host = Schemas["Host"];
  type HostCheck = Schemas["HostCheck"];
  type IdleDevice = Schemas["IdleDevice"];
  type Judgement = Schemas["Judgement"];
  type Limit = Schemas["Limit"];
  type MachineReport = Schemas["MachineReport"];
  type Part = Schemas["Part"];
  type Piece = Schemas["Piece"];
  type Problem = Schemas["Problem"];
  type Queued = Schemas["Queued"];
  type Reclamation = Schemas["Reclamation"];
  type Region = Schemas["Region"];
  type Right = Schemas["Right"];
  type Role = Schemas["Role"];
  type Session = Schemas["Session"];
  type Span = Schemas["Span"];
  type Spec = Schemas["Spec"];
  type Summary = Schemas["Summary"];
  type Tally = Schemas["Tally"];
  type Telemetry = Schemas["Telemetry"];
  type Tenant = Schemas["Tenant"];
  type Token = Schemas["Token"];
  type Usage = Schemas["Usage"];
  type SizeEstimate = Schemas["SizeEstimate"];
  type Source = Schemas["Source"];
  type UsageReport = Schemas["UsageReport"];
  type Verified = Schemas["Verified"];
  type Volume = Schemas["Volume"];
  type Page<T> = { items: T[]; next: string | null };
}

/** Whatever can be drawn. */
type Content = import("preact").ComponentChildren;
/** Query parameters. Those that are empty, null or false are left out. */
type Query = Record<string, string | number | boolean | string[] | null | undefined>;

// The console: which page an address leads to, once someone is signed in.

import { render, useErrorBoundary, useLayoutEffect, useRef } from "./vendor/preact.js";
import { html } from "./lib/html.js";
import { Compose, Resize } from "./compose/page.js";
import { href, place, tenant } from "./lib/router.js";
import { resume, session } from "./lib/session.js";
import { useStore } from "./lib/store.js";
import { Composition, Compositions } from "./pages/compositions.js";
import { Device, Devices } from "./pages/devices.js";
import { Doctor } from "./pages/doctor.js";
import { Fabric, Fabrics } from "./pages/fabrics.js";
import { History } from "./pages/history.js";
import { Host, Hosts } from "./pages/hosts.js";
import { MapPage } from "./pages/map.js";
import { Overview } from "./pages/overview.js";
import { Region, Regions } from "./pages/regions.js";
import { SignIn } from "./pages/sign-in.js";
import { Volume, Volumes } from "./pages/volumes.js";
import { Shell } from "./shell.js";
import { dismiss } from "./ui/dialog.js";
import { Empty, Failure, Loading, Page } from "./ui/page.js";

/** A star stands for a name. @type {Map<string, (props: { name: string }) => Content>} */
const PAGES = new Map([
  ["", Overview],
  ["map", MapPage],
  ["compose", Compose],
  ["compositions", Compositions],
  ["compositions/*", Composition],
  ["compositions/*/resize", Resize],
  ["volumes", Volumes],
  ["volumes/*", Volume],
  ["regions", Regions],
  ["regions/*", Region],
  ["devices", Devices],
  ["devices/*", Device],
  ["hosts", Hosts],
  ["hosts/*", Host],
  ["fabrics", Fabrics],
  ["fabrics/*", Fabric],
  ["history", History],
  ["doctor", Doctor],
]);

function Nowhere() {
  return html`<${Page} title="Not found">
    <${Empty} icon="search" title="There is no page at this address">
      <a class="button" href=${href([])}>Go to the overview</a>
    <//>
  <//>`;
}

/** A fault in one page leaves the others in reach. */
function Guarded() {
  const { path } = useStore(place);
  const [error] = useErrorBoundary((fault) => console.error(fault));
  if (error)
    return html`<${Page} title="The console has a fault"><${Failure} error=${error} /><//>`;
  const pattern = path.map((part, at) => (at === 1 ? "*" : part)).join("/");
  return html`<${PAGES.get(pattern) ?? Nowhere} name=${path[1]} query=${place.value.query} />`;
}

function Console() {
  const { user, isPending, error } = useStore(session);
  const { path } = useStore(place);
  const page = JSON.stringify([path, path[0] !== "map" && tenant()]);
  const shown = useRef(page);
  useLayoutEffect(() => {
    if (shown.current === page) return;
    shown.current = page;
    dismiss();
    scrollTo(0, 0);
    // As after loading a page, the next Tab starts from the top of its content.
    document.querySelector("main")?.focus({ preventScroll: true });
  }, [page]);

  if (isPending)
    return html`<main class="gate">
      ${error ? html`<${Failure} error=${error} />` : html`<${Loading} />`}
    </main>`;
  if (!user) return html`<${SignIn} reason=${error} />`;
  return html`<${Shell} key="${user.tenant}/${user.name}"><${Guarded} key=${page} /><//>`;
}

session.watch(dismiss);
render(html`<${Console} />`, document.body);
resume();

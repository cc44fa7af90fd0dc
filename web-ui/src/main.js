// The console: the sign-in form, or else the page of the address.

import { render, useErrorBoundary, useLayoutEffect, useRef } from "./vendor/preact.js";
import { html } from "./lib/html.js";
import { href, place, tenant } from "./lib/router.js";
import { resume, session } from "./lib/session.js";
import { useStore } from "./lib/store.js";
import { SignIn } from "./pages/sign-in.js";
import { usePage } from "./routes.js";
import { Shell } from "./shell.js";
import { dismiss } from "./ui/dialog.js";
import { Empty, Failure, Loading, Page } from "./ui/page.js";

function Nowhere() {
  return html`<${Page} title="Not found">
    <${Empty} icon="search" title="There is no page at this address">
      <a class="button" href=${href([])}>Go to the overview</a>
    <//>
  <//>`;
}

/** A fault in one page leaves the others in reach. */
function Guarded() {
  const { path, query } = useStore(place);
  const [fault] = useErrorBoundary((it) => console.error(it));
  const page = usePage(path);
  const error = fault ?? page?.error;
  if (error) {
    return html`<${Page} title="This page cannot be shown">
      <${Failure} error=${error}><button onClick=${() => location.reload()}>Reload</button><//>
    <//>`;
  }
  if (!page) return html`<${Nowhere} />`;
  return page.draw ? html`<${page.draw} name=${path[1]} query=${query} />` : html`<${Loading} />`;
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

// Show the OpenAPI document in Swagger UI.

import { read } from "./store.js";

const darkness = matchMedia("(prefers-color-scheme: dark)");
const followDarkness = () =>
  document.documentElement.classList.toggle("dark-mode", darkness.matches);
darkness.onchange = followDarkness;
followDarkness();

const spec = await (await fetch("docs/openapi.json")).json();
// A proxy may serve the gateway under a prefix, which the gateway can't know.
spec.servers = [{ url: new URL(".", location.href).href.replace(/\/$/, "") }];

const viewer = window.SwaggerUIBundle({
  spec,
  domNode: document.querySelector("main"),
  deepLinking: true,
  tryItOutEnabled: true,
  defaultModelExpandDepth: 2,
  defaultModelsExpandDepth: -1, // Each route shows its own types, so don't list them all again.
  onComplete() {
    // Use the key that was typed into the playground in this tab.
    const key = read("sessionStorage", "key")?.trim();
    if (key) viewer.preauthorizeApiKey("key", key);
  },
});

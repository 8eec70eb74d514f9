// Swagger UI, on the service's own description.

const root = document.getElementById("api");

try {
  const reply = await fetch("openapi.json");
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  // Behind a proxy, only the browser knows the prefix that "Try it out" must send to.
  const servers = [{ url: new URL(".", location).href.slice(0, -1) }];
  SwaggerUIBundle({
    domNode: root,
    spec: { ...(await reply.json()), servers },
    deepLinking: true,
    defaultModelsExpandDepth: 0, // Listing every schema slows the page, and each route shows its own.
    validatorUrl: null,
  });
} catch (error) {
  root.textContent = `The API's description could not be loaded (${error.message}). Reload to try again.`;
}

// The HTTP API client. The token is sent in a header, never in a URL or a cookie.

const TIMEOUT_MS = 2000;

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function setToken(token) {
  localStorage.setItem("token", token);
}

// GET `path`, or POST `body` to it. Resolve to the response's JSON, or to null for 204 No Content.
// Throw an ApiError for an error status, and another error for a timeout or a network failure.
export async function sendRequest(path, body) {
  const token = localStorage.getItem("token");
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), TIMEOUT_MS);
  try {
    const response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      priority: body ? "high" : "low",
      signal: controller.signal,
    });
    if (response.status === 204) return null;
    const content = await response.json();
    if (!response.ok) throw new ApiError(response.status, content.error);
    return content;
  } finally {
    clearTimeout(timer);
  }
}

// Call `poll` periodically while the page is visible, one call at a time so that a slow network builds no backlog.
export async function startPolling(intervalMs, poll) {
  for (;;) {
    const interval = new Promise((resolve) => setTimeout(resolve, intervalMs));
    if (!document.hidden) await poll().catch(console.error);
    await interval;
  }
}

import { OrderError } from "../errors.js";

/** Sends a request to `order/src/adapter.rs`, and returns its response. */
export type Ask = <Response>(request: object) => Response;

export function asker(handle: (request: string) => string): Ask {
  return (request) => {
    const response = JSON.parse(handle(JSON.stringify(request)));
    if (Array.isArray(response.errors)) throw new OrderError(response.errors.join("\n"));
    return response;
  };
}

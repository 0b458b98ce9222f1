// Keep what is large between visits: attached files, and each tab's last result. They go in
// IndexedDB, since localStorage holds only about 5 MB, and the drafts need that.

const STORE = "values";

// Gives undefined if there is no such value, or the browser blocks the database.
export const recall = (name) =>
  transact("readonly", (store) => store.get(name)).catch(() => undefined);

// Returns whether it worked.
export const keep = (name, value) =>
  transact("readwrite", (store) => store.put(value, name)).then(
    () => true,
    () => false,
  );

let database;

async function transact(mode, act) {
  database ??= new Promise((resolve, reject) => {
    const opening = indexedDB.open("gramway", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
  const transaction = (await database).transaction(STORE, mode);
  const request = act(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

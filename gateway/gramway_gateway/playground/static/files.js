// Keep attached files between visits. They go in IndexedDB, since localStorage holds only about 5 MB.

const STORE = "files";

export async function loadFiles(name) {
  const files = await transact("readonly", (store) => store.get(name)).catch(() => []);
  return Array.isArray(files) ? files.filter((file) => file instanceof File) : [];
}

// Returns whether it worked.
export const saveFiles = (name, files) =>
  transact("readwrite", (store) => store.put(files, name)).then(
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
